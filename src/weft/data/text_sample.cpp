#include <map>

#include "weft/base/error.h"
#include "weft/data/corpus.h"
#include "weft/data/encoding.h"
#include "weft/data/sample.h"
#include "weft/data/stream/lane.h"

namespace weft {
namespace {

Strings sample_lines(const Corpus& corpus, RandomKey key, const Column& column, int64_t room) {
  Strings documents;
  for (int64_t i = 0; i < corpus.size() && room > 0; ++i) {
    const int64_t record = shuffled_index(key, i, corpus.size());
    room -=
        std::ssize(documents.emplace_back(corpus.parse(record, corpus.read(record), column).text));
  }
  return documents;
}

// A compressed file or a row group is read from its start, and may be sorted. So this reads far
// more than it keeps, and keeps the documents that drew the lowest random numbers.
void add_stream(const FileSet& set, RandomKey key, const Column& column, int64_t room,
                Strings& documents) {
  constexpr int64_t kReadForEachKept = 100;
  const PartOrder order(set, key);
  const int64_t count = std::min<int64_t>(16, order.size());
  std::vector<Lane> lanes;
  for (int64_t i = 0; i < count; ++i) lanes.emplace_back(order, column, count).seek(0, {i});
  std::multimap<uint64_t, std::string> kept;
  int64_t kept_bytes = 0;
  for (int64_t turn = 0, idle = 0, read = 0; read / kReadForEachKept < room && idle < count;
       ++turn) {
    std::optional<Record> record = lanes[turn % count].next();
    idle = record ? 0 : idle + 1;
    if (!record) continue;
    read += 1 + std::ssize(record->text);
    kept_bytes += 1 + std::ssize(record->text);
    kept.emplace(random_bits(key, turn), std::move(record->text));
    while (kept_bytes - 1 - std::ssize(kept.rbegin()->second) >= room) {
      kept_bytes -= 1 + std::ssize(kept.rbegin()->second);
      kept.erase(std::prev(kept.end()));
    }
  }
  for (auto& entry : kept) documents.push_back(std::move(entry.second));
}

}  // namespace

Strings sample_text(const DataOptions& options, int64_t bytes) {
  constexpr int64_t kMaxIndexedBytes = int64_t{1} << 30;
  const std::vector<FileSet> sets = find_data(options.files);
  const RandomKey key = options.order.key;
  Column column = Column::from(options);
  column.is_text = true;
  column.examples.reset();
  if (can_be_indexed(sets, kMaxIndexedBytes)) {
    column.refuses_images = false;
    return sample_lines(index_documents(sets[0], options.files.cited(), Processes::alone()), key,
                        column, bytes);
  }
  double weights = 0;
  for (const FileSet& set : sets) weights += set.weight;
  Strings documents;
  for (const FileSet& set : sets) {
    if (is_megatron(set)) fail("{} holds token ids, and not text", set.files[0].path);
    add_stream(set, key, column,
               static_cast<int64_t>(static_cast<double>(bytes) * set.weight / weights), documents);
  }
  return documents;
}

}  // namespace weft
