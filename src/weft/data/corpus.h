#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/cluster/processes.h"
#include "weft/data/catalog/catalog.h"
#include "weft/data/formats/scanner.h"

namespace weft {

// The lines of some files' slices that are not blank, in any order. It holds an index, and the text
// only of remote files.
class Corpus {
 public:
  // The processes share out the files, read each once, and exchange what they found.
  Corpus(const FileSet& set, Processes& processes, Channel channel = Channel::kMain);

  int64_t size() const { return std::ssize(records_); }
  int64_t bytes(int64_t record) const { return records_[record].bytes; }
  uint64_t checksum_of(int64_t record) const { return records_[record].checksum; }
  // Its place among the files.
  int64_t file(int64_t record) const { return records_[record].file; }
  const DataFile& data_file(int64_t record) const { return files_[file(record)]; }
  RecordPlace place(int64_t record) const {
    return {records_[record].offset, records_[record].line};
  }
  // Throws if the line is no longer what was indexed.
  std::string read(int64_t record) const;
  // Of what that gave. Every error names the file and line.
  Record parse(int64_t record, std::string_view line, const Column& column) const {
    return load_stored(data_file(record), {line, place(record)}, column);
  }

  // Changes with the lines and their order, and not with the files' names or line endings.
  uint64_t fingerprint() const { return fingerprint_; }

 private:
  struct Entry {
    int64_t offset;
    int64_t line;
    uint64_t checksum;
    int32_t bytes;
    int32_t file;
  };

  std::vector<DataFile> files_;
  std::vector<Entry> records_;
  Strings remote_texts_;
  uint64_t fingerprint_ = 0;
};

// Whether the data is one set of uncompressed text and JSON lines files, of at most so many bytes.
bool can_be_indexed(const std::vector<FileSet>& sets, int64_t max_bytes);

// Throws if the processes see different files, or if these hold no document.
Corpus index_documents(const FileSet& set, const std::string& cited, Processes& processes);

}  // namespace weft
