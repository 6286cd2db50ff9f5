#pragma once

#include "weft/data/record.h"

namespace weft {

inline constexpr int64_t kMaxRecordBytes = int64_t{1} << 30;

using OpenRecords = std::unique_ptr<RecordReader>(const FilePart& part, const Column& column,
                                                  Cursor cursor);

OpenRecords open_lines;
OpenRecords open_tfrecord;
OpenRecords open_array_record;
OpenRecords open_table;
OpenRecords open_megatron;

Record parse_line(std::string_view line, Format format, const Column& column);
// A serialized tf.train.Example.
Record parse_example(std::string_view bytes, const Column& column);

}  // namespace weft
