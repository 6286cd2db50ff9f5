#include "weft/data/formats/raw_rows.h"

#include "weft/base/error.h"
#include "weft/data/examples/example_fields.h"
#include "weft/data/formats/csv_header.h"
#include "weft/data/formats/formats.h"

namespace weft {
namespace {

// Of a table. Its readers keep only the columns that are asked for.
Column with_every_column(const DataFile& file) {
  Strings names =
      file.is_csv()
          ? CsvHeader::of(file, FileHead::of(open_listed(file), CsvHeader::kHeadBytes)).names
          : table_columns(file);
  std::erase(names, "");
  return {.name = "text",
          .examples = std::make_shared<const ExampleFields>(
              ExampleOptions(), Setting<Strings>{names, file.path, !names.empty()}, Split::kTrain,
              RowReading::kEveryField)};
}

OrderedJson raw_row(const DataFile& file, const StoredRecord& stored) {
  if (stored.is_damaged) return nullptr;
  if (file.is_csv()) return OrderedJson::from_msgpack(stored.bytes);
  if (file.format != Format::kJsonLines) return table_row_fields(stored.bytes);
  try {
    return parse_ordered_json(stored.bytes);
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

void visit_raw_rows(const DataFile& file, FunctionRef<bool(const OrderedJson& row)> visit) {
  const bool is_table =
      file.is_csv() || file.format == Format::kParquet || file.format == Format::kArrow;
  if (!is_table && file.format != Format::kJsonLines) return;
  const Column column = is_table ? with_every_column(file) : Column();
  const std::unique_ptr<Scanner> scanner = scan_range(file, column);
  while (const std::optional<StoredRecord> stored = scanner->next()) {
    if (const OrderedJson row = raw_row(file, *stored); row.is_object() && !visit(row)) return;
  }
}

}  // namespace weft
