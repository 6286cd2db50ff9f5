#include "weft/data/documents.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/examples/exchange.h"
#include "weft/data/formats/formats.h"
#include "weft/io/compression.h"
#include "weft/io/file.h"

namespace weft {
namespace {

Strings paths_of(const FileSet& set) {
  Strings paths;
  for (const DataFile& file : set.files) paths.push_back(file.path);
  return paths;
}

bool is_plain_lines(const DataFile& file) {
  return (file.format == Format::kText || file.format == Format::kJsonLines) && file.is_whole() &&
         !is_compressed_by_name(file.path);
}

bool is_compressed(const DataFile& file) {
  return file.size >= 4 &&
         compression_of(File::open(file.path).read_at(0, 4)) != Compression::kNone;
}

}  // namespace

bool can_be_indexed(const std::vector<FileSet>& sets, int64_t max_bytes) {
  return sets.size() == 1 && sets[0].bytes() <= max_bytes &&
         std::ranges::all_of(sets[0].files, is_plain_lines) &&
         std::ranges::none_of(sets[0].files, is_compressed);
}

DocumentFiles::DocumentFiles(const Config& config, Split split, Processes& processes)
    : DocumentFiles(config, split, find_data(config, split)[0], processes) {}

DocumentFiles::DocumentFiles(const Config& config, Split split, const FileSet& set,
                             Processes& processes)
    : column_(Column::from(config, split)), corpus_(paths_of(set), processes) {
  for (const DataFile& file : set.files) formats_[file.path] = file.format;
  if (corpus_.size() == 0) fail("{}: the files hold no document", cite_data(config, split));
}

Record DocumentFiles::read(int64_t record, const Column& column) const {
  const std::string line = corpus_.read(record);
  Record parsed;
  try {
    parsed = parse_line(line, formats_.at(corpus_.path(record)), column);
  } catch (const Error& error) {
    fail("{}: {}", corpus_.where(record), error.what());
  }
  if (parsed.exchange) locate_exchange(parsed, corpus_.path(record), corpus_.where(record));
  return parsed;
}

bool DocumentFiles::has_images() const {
  return column_.exchange && column_.exchange->has_images();
}

std::string DocumentFiles::text(int64_t record) const {
  return read(record, {column_.name, true, 0, column_.split}).text;
}

Tokens DocumentFiles::token_ids(int64_t record, int64_t vocab_size) const {
  return read(record, {column_.name, false, vocab_size, column_.split}).ids;
}

Documents::Documents(const Config& config, Split split, const std::optional<Tokenizer>& tokenizer,
                     Processes& processes)
    : Documents(config, split, find_data(config, split)[0], tokenizer, processes) {}

Documents::Documents(const Config& config, Split split, const FileSet& set,
                     const std::optional<Tokenizer>& tokenizer, Processes& processes)
    : files_(config, split, set, processes), encoding_(config, split, tokenizer, false) {
  constexpr int64_t kCheckedBytes = int64_t{16} << 20;
  const int64_t most_records = has_images() ? 500 : 50000;
  int64_t checked = 0;
  for (int64_t record = 0;
       record < std::min(corpus().size(), most_records) && checked < kCheckedBytes; ++record) {
    checked += corpus().bytes(record);
    if (record % processes.size() == processes.rank()) files_.read(record);
  }
}

}  // namespace weft
