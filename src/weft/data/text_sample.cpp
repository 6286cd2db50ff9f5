#include "weft/data/text_sample.h"

#include "weft/base/error.h"
#include "weft/data/documents.h"
#include "weft/data/stream/lane.h"

namespace weft {
namespace {

Strings sample_lines(const DocumentFiles& files, RandomKey key, int64_t room) {
  const int64_t records = files.corpus().size();
  Strings documents;
  for (int64_t i = 0; i < records && room > 0; ++i)
    room -= std::ssize(documents.emplace_back(files.text(shuffled_index(key, i, records))));
  return documents;
}

void add_stream(const PartOrder& order, const Column& column, int64_t room, Strings& documents) {
  const int64_t count = std::min<int64_t>(16, order.size());
  std::vector<Lane> lanes;
  for (int64_t i = 0; i < count; ++i) lanes.emplace_back(order, column, count).seek(0, {i});
  for (int64_t turn = 0, idle = 0; room > 0 && idle < count; ++turn) {
    std::optional<Record> record = lanes[turn % count].next();
    idle = record ? 0 : idle + 1;
    if (record) room -= 1 + std::ssize(documents.emplace_back(std::move(record->text)));
  }
}

}  // namespace

Strings sample_text(const Config& config, int64_t bytes) {
  constexpr int64_t kMaxIndexedBytes = int64_t{1} << 30;
  const std::vector<FileSet> sets = find_data(config, Split::kTrain);
  const RandomKey key = split_words(config.integer("data_shuffle_seed"));
  if (can_be_indexed(sets, kMaxIndexedBytes))
    return sample_lines({config, Split::kTrain, sets[0], Processes::alone()}, key, bytes);
  Column column = Column::from(config, Split::kTrain);
  column.is_text = true;
  column.exchange.reset();
  double weights = 0;
  for (const FileSet& set : sets) weights += set.weight;
  Strings documents;
  for (const FileSet& set : sets) {
    if (is_megatron(set)) fail("{} holds token ids, and not text", set.files[0].path);
    add_stream({set, key}, column,
               static_cast<int64_t>(static_cast<double>(bytes) * set.weight / weights), documents);
  }
  return documents;
}

}  // namespace weft
