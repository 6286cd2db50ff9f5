#include "weft/data/rows.h"

#include <algorithm>

#include "weft/data/examples/example_fields.h"

namespace weft {
namespace {

// A column that is about a row, and no part of what it teaches.
bool is_bookkeeping(const std::string& name) {
  const std::string plain = plain_name(name);
  return plain.starts_with("unnamed:") || plain.starts_with("__index") || plain.ends_with("_id") ||
         contains(
             {"", "#", "id", "idx", "index", "uid", "uuid", "url", "timestamp", "meta", "metadata"},
             plain);
}

// Beside a column of text, these too say only where it is from.
bool is_provenance(const std::string& name) {
  return contains({"source", "title", "date", "author", "file", "filename", "path", "license"},
                  plain_name(name));
}

// By its name, a prompt is early and an answer is late.
int lateness_of(const std::string& name) {
  using enum FieldKind;
  const FieldKind kind = meaning_of(name).kind;
  if (kind == kPrompt || kind == kDocument) return 0;
  const bool is_class =
      contains({"label", "labels", "class", "category", "sentiment", "intent"}, plain_name(name));
  return kind == kAnswer || is_class ? 2 : 1;
}

}  // namespace

bool has_named_fields(const DataFile& file) {
  return file.is_csv() || file.format == Format::kJsonLines || file.format == Format::kParquet ||
         file.format == Format::kArrow;
}

void for_each_row(const DataFile& file,
                  FunctionRef<bool(OrderedJson&&, const std::string&)> visit) {
  const Column column = {"text", true, 0, Split::kEval,
                         std::make_shared<const ExampleFields>(ExampleFields::whole_rows())};
  for (const auto scanner = scan_range(file, column); const auto stored = scanner->next();) {
    if (!visit(std::move(parse_stored(file, *stored, column).example->prompt),
               where_in(file, stored->place)))
      return;
  }
}

std::optional<std::string> field_of(const Strings& fields, FieldKind kind) {
  const auto found = std::ranges::find_if(
      fields, [&](const std::string& field) { return meaning_of(field).kind == kind; });
  return found == fields.end() ? std::nullopt : std::optional(*found);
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
  const auto has = [&](FieldKind kind) { return field_of(fields, kind).has_value(); };
  if (has(kChosen) && has(kRejected)) return RowKind::kPair;
  if (has(kMessages) || (has(kPrompt) && has(kAnswer)) || !two_columns(fields).empty())
    return RowKind::kExample;
  return has(kDocument) ? RowKind::kDocument : RowKind::kUnknown;
}

Strings content_columns(Strings fields) {
  std::erase_if(fields, is_bookkeeping);
  if (field_of(fields, FieldKind::kDocument)) std::erase_if(fields, is_provenance);
  return fields;
}

Strings two_columns(const Strings& fields) {
  using enum FieldKind;
  Strings two = content_columns(fields);
  const auto has = [&](FieldKind kind) { return field_of(two, kind).has_value(); };
  // Alpaca's `input` is no answer to its `instruction`.
  if (two.size() != 2 || has(kMessages) || has(kChosen) || has(kSystem) ||
      (has(kPrompt) && has(kAnswer)) || (lateness_of(two[0]) == 0 && lateness_of(two[1]) == 0))
    return {};
  std::ranges::stable_sort(two, {}, lateness_of);
  return two;
}

}  // namespace weft
