#pragma once

#include "weft/data/formats/scanner.h"
#include "weft/io/compression.h"

namespace weft {

inline constexpr int64_t kMaxRecordBytes = int64_t{1} << 30;

// A scan has a cursor in a part, or else a range of the whole file. It may start before the range,
// and go on after it.
struct Scan {
  FilePart part;
  const Column& column;
  Cursor cursor;
  ShareRange range;
};

using OpenScanner = std::unique_ptr<Scanner>(File file, const Scan& scan);

std::unique_ptr<Scanner> scan_lines(File file, const Scan& scan, Compression compression);
OpenScanner scan_text;
OpenScanner scan_json;
OpenScanner scan_csv;
OpenScanner scan_tfrecord;
OpenScanner scan_array_record;
OpenScanner scan_table;
OpenScanner scan_megatron;

int64_t count_table_rows(const DataFile& file);

// Their errors leave it to the caller to say where.
Record parse_text_line(std::string_view line, const Column& column);
Record parse_json_row(std::string_view text, const Column& column);
// A document, or its ids in digits.
Record parse_text(std::string_view text, const Column& column);
Record parse_csv_row(std::string_view bytes, const Column& column);
// A serialized tf.train.Example.
Record parse_tf_example(std::string_view bytes, const Column& column);
Record parse_table_row(std::string_view bytes, const Column& column);
Record parse_megatron_ids(std::string_view bytes, const Column& column);

}  // namespace weft
