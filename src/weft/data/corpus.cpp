#include "weft/data/corpus.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/data/shared_work.h"
#include "weft/io/file.h"
#include "weft/io/lines.h"
#include "weft/io/paths.h"

namespace weft {

Corpus::Corpus(Strings paths, Processes& processes) : paths_(std::move(paths)) {
  processes.require_same("the data files that they see",
                         fmt::format("{} files, whose names have the checksum {}", paths_.size(),
                                     to_hex(checksum(join(paths_, "\n")))));
  const auto index = [&](size_t file) {
    std::vector<Record> records;
    for_each_line(paths_[file], [&](const Line& line) {
      if (trim(line.text).empty()) return true;
      records.push_back({line.offset, line.number, checksum(line.text),
                         static_cast<int32_t>(line.text.size()), static_cast<int32_t>(file)});
      return true;
    });
    return records;
  };
  for (const std::vector<Record>& records :
       make_together(processes, Channel::kMain, paths_.size(), index)) {
    records_.insert(records_.end(), records.begin(), records.end());
  }
  for (const std::string& path : paths_)
    remote_texts_.push_back(is_remote(path) ? read_file(path, int64_t{1} << 30) : "");
  for (const Record& record : records_)
    fingerprint_ = checksum(std::as_bytes(std::span(&record.checksum, 1)), fingerprint_);
}

std::string Corpus::where(int64_t record) const {
  return fmt::format("{}:{}", path(record), records_[record].line);
}

std::string Corpus::read(int64_t record) const {
  const Record& indexed = records_[record];
  const std::string& held = remote_texts_[indexed.file];
  std::string text = indexed.offset < std::ssize(held)
                         ? held.substr(indexed.offset, indexed.bytes)
                         : File::open(path(record)).read_at(indexed.offset, indexed.bytes);
  if (checksum(text) != indexed.checksum) {
    fail("{} changed while it was in use; restore the file and run again", where(record));
  }
  return text;
}

}  // namespace weft
