#include "weft/data/corpus.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/lines.h"

namespace weft {

Corpus::Corpus(Strings paths) : paths_(std::move(paths)) {
  for (int32_t file = 0; file < std::ssize(paths_); ++file) {
    for_each_line(paths_[file], [&](const Line& line) {
      if (trim(line.text).empty()) return true;
      records_.push_back({line.offset, line.number, checksum(line.text),
                          static_cast<int32_t>(line.text.size()), file});
      fingerprint_ = checksum(line.text, fingerprint_);
      return true;
    });
  }
}

std::string Corpus::where(int64_t record) const {
  return fmt::format("{}:{}", path(record), records_[record].line);
}

std::string Corpus::read(int64_t record) const {
  const Record& indexed = records_[record];
  std::string text = File::open(path(record)).read_at(indexed.offset, indexed.bytes);
  if (checksum(text) != indexed.checksum) {
    fail("{} changed while it was in use; restore the file and run again", where(record));
  }
  return text;
}

}  // namespace weft
