#include "weft/data/corpus.h"

#include <algorithm>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/data/shared_work.h"

namespace weft {

Corpus::Corpus(const FileSet& set, Processes& processes, Channel channel) : files_(set.files) {
  const auto index = [&](size_t file) {
    std::vector<Entry> records;
    const Column unused = {};
    const std::unique_ptr<Scanner> lines = scan_range(files_[file], unused);
    while (const std::optional<StoredRecord> line = lines->next()) {
      records.push_back({line->place.offset, line->place.number, checksum(line->bytes),
                         static_cast<int32_t>(line->bytes.size()), static_cast<int32_t>(file)});
    }
    return records;
  };
  for (const std::vector<Entry>& records : make_together(processes, channel, files_.size(), index))
    records_.insert(records_.end(), records.begin(), records.end());
  for (const DataFile& file : files_)
    remote_texts_.push_back(is_remote(file.path) ? read_file(file.path, int64_t{1} << 30) : "");
  for (const Entry& record : records_)
    fingerprint_ = checksum(std::as_bytes(std::span(&record.checksum, 1)), fingerprint_);
}

std::string Corpus::read(int64_t record) const {
  const Entry& indexed = records_[record];
  const std::string& held = remote_texts_[indexed.file];
  std::string text =
      indexed.offset < std::ssize(held)
          ? held.substr(indexed.offset, indexed.bytes)
          : File::open(data_file(record).path).read_at(indexed.offset, indexed.bytes);
  if (checksum(text) != indexed.checksum) {
    fail("{} changed while it was in use; restore the file and run again",
         where_in(data_file(record), place(record)));
  }
  return text;
}

bool can_be_indexed(const std::vector<FileSet>& sets, int64_t max_bytes) {
  return sets.size() == 1 && sets[0].bytes() <= max_bytes &&
         std::ranges::all_of(sets[0].files, is_plain_lines);
}

Corpus index_documents(const FileSet& set, const std::string& cited, Processes& processes) {
  Strings paths;
  for (const DataFile& file : set.files) paths.push_back(file.path);
  processes.require_same("the data files that they see",
                         fmt::format("{} files, whose names have the checksum {}", paths.size(),
                                     to_hex(checksum(join(paths, "\n")))));
  Corpus corpus(set, processes);
  if (corpus.size() == 0) fail("{}: the files hold no document", cited);
  return corpus;
}

}  // namespace weft
