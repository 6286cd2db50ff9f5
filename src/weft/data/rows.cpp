#include "weft/data/rows.h"

#include <algorithm>

#include "weft/data/examples/example_fields.h"

namespace weft {
namespace {

bool has_field_of(const Strings& fields, FieldKind kind) {
  return std::ranges::any_of(
      fields, [&](const std::string& field) { return meaning_of(field).kind == kind; });
}

bool names_an_answer(const std::string& field) {
  return meaning_of(field).kind == FieldKind::kAnswer || plain_name(field) == "label";
}

bool names_an_id(const std::string& field) {
  const std::string name = plain_name(field);
  return contains({"id", "idx", "index", "uid", "uuid"}, name) || name.ends_with("_id");
}

}  // namespace

bool has_named_fields(const DataFile& file) {
  return file.is_csv() || file.format == Format::kJsonLines || file.format == Format::kParquet ||
         file.format == Format::kArrow;
}

void for_each_row(const DataFile& file, FunctionRef<bool(OrderedJson, const std::string&)> visit) {
  const Column column = {"text", true, 0, Split::kEval,
                         std::make_shared<const ExampleFields>(ExampleFields::whole_rows())};
  for (const auto scanner = scan_range(file, column); const auto stored = scanner->next();) {
    if (!visit(std::move(parse_stored(file, *stored, column).example->prompt),
               where_in(file, stored->place)))
      return;
  }
}

Strings field_names(const OrderedJson& row) {
  Strings names;
  for (const auto& item : row.items()) names.push_back(item.key());
  return names;
}

Strings first_row_fields(const DataFile& file) {
  Strings names;
  if (!has_named_fields(file)) return names;
  for_each_row(file, [&](const OrderedJson& row, const std::string&) {
    names = field_names(row);
    return false;
  });
  return names;
}

RowKind kind_of_row(const Strings& fields) {
  using enum FieldKind;
  const auto has = [&](FieldKind kind) { return has_field_of(fields, kind); };
  if (has(kChosen) && has(kRejected)) return RowKind::kPair;
  if (has(kMessages) || (has(kPrompt) && has(kAnswer)) || !two_columns(fields).empty())
    return RowKind::kExample;
  return has(kDocument) ? RowKind::kDocument : RowKind::kUnknown;
}

Strings two_columns(const Strings& fields) {
  using enum FieldKind;
  const auto has = [&](FieldKind kind) { return has_field_of(fields, kind); };
  if (fields.size() != 2 || std::ranges::any_of(fields, names_an_id) || has(kMessages) ||
      has(kChosen) || has(kSystem) || (has(kPrompt) && has(kAnswer)))
    return {};
  // Beside a document, a column such as `source` is no answer, and neither is Alpaca's `input`.
  const bool are_both_prompts =
      meaning_of(fields[0]).kind == kPrompt && meaning_of(fields[1]).kind == kPrompt;
  if (are_both_prompts || (has(kDocument) && std::ranges::none_of(fields, names_an_answer)))
    return {};
  const bool is_reversed = names_an_answer(fields[0]) || meaning_of(fields[1]).kind == kPrompt;
  return is_reversed ? Strings{fields[1], fields[0]} : fields;
}

}  // namespace weft
