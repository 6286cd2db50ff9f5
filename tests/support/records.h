#pragma once

#include "weft/data/formats/scanner.h"

namespace weft::testing {

// Scans a part of a file, and parses each record. `column` and the file must outlive it.
class RecordReader {
 public:
  RecordReader(const FilePart& part, const Column& column, Cursor cursor = {})
      : file_(*part.file), column_(column), scanner_(scan_part(part, column, cursor)) {}

  std::optional<Record> next() const {
    const std::optional<StoredRecord> stored = scanner_->next();
    return stored ? std::optional(parse_stored(file_, *stored, column_)) : std::nullopt;
  }
  Cursor cursor() const { return scanner_->cursor(); }

 private:
  const DataFile& file_;
  const Column& column_;
  std::unique_ptr<Scanner> scanner_;
};

}  // namespace weft::testing
