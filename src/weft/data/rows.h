#pragma once

#include "weft/base/function_ref.h"
#include "weft/data/examples/field_names.h"
#include "weft/data/formats/scanner.h"
#include "weft/io/json.h"

// The rows of JSON, CSV, Parquet and Arrow files, with all their fields and no meaning given them.
namespace weft {

bool has_named_fields(const DataFile& file);

// Visits each as an object, with its file and line, until `visit` gives false.
void for_each_row(const DataFile& file,
                  FunctionRef<bool(OrderedJson&& row, const std::string& where)> visit);

// The first whose name is of that kind.
std::optional<std::string> field_of(const Strings& fields, FieldKind kind);

Strings field_names(const OrderedJson& row);
// None if the file is empty, or has no named fields.
Strings first_row_fields(const DataFile& file);

// What a row is an example of, by its fields' names.
enum class RowKind { kUnknown, kDocument, kExample, kPair };
RowKind kind_of_row(const Strings& fields);

// Without those that only say which row it is, or where it is from.
Strings content_columns(Strings fields);

// The prompt's and the answer's, for a table of two such columns whose names do not say which is
// which to fine-tuning. Otherwise none.
Strings two_columns(const Strings& fields);

}  // namespace weft
