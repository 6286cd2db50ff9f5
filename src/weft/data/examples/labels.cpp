#include "weft/data/examples/labels.h"

#include <array>

#include "weft/data/examples/row_shapes.h"
#include "weft/data/record.h"

namespace weft {
namespace {

// Spreadsheets save a truth in their user's language.
constexpr std::array<std::pair<std::string_view, std::string_view>, 17> kLabelWords = {
    {{"true", "false"},
     {"t", "f"},
     {"yes", "no"},
     {"y", "n"},
     {"good", "bad"},
     {"desirable", "undesirable"},
     {"chosen", "rejected"},
     {"positive", "negative"},
     {"like", "dislike"},
     {"up", "down"},
     {"thumbs_up", "thumbs_down"},
     {"\U0001F44D", "\U0001F44E"},
     {"wahr", "falsch"},
     {"vrai", "faux"},
     {"verdadero", "falso"},
     {"verdadeiro", "falso"},
     {"vero", "falso"}}};

}  // namespace

std::optional<size_t> find_label(const Strings& fields) {
  for (const char* name : {"kto_tag", "desirable", "is_desirable", "label"}) {
    if (const std::optional<size_t> place = find_field(fields, name)) return place;
  }
  return std::nullopt;
}

std::optional<bool> parse_label(const OrderedJson& value) {
  const std::string text = value.is_string()                         ? value.get<std::string>()
                           : value.is_number() || value.is_boolean() ? value.dump()
                                                                     : "";
  const std::string word = plain_name(text);
  for (const auto& [desirable, undesirable] : kLabelWords) {
    if (word == desirable || word == undesirable) return word == desirable;
  }
  const std::string_view digits = trim(text).substr(trim(text).starts_with('+') ? 1 : 0);
  const Json number = parse_json_or_null(replace_all(digits, ",", "."));
  if (number == 1 || number == 0 || number == -1) return number == 1;
  return std::nullopt;
}

bool is_unpaired_preference(const OrderedJson& row) {
  if (!row.is_object()) return false;
  Strings names;
  RowFields fields;
  for (const auto& [name, value] : row.get_ref<const OrderedJson::object_t&>()) {
    names.push_back(name);
    fields.add(name, value, meaning_of(name), false);
  }
  const std::optional<size_t> label = find_label(names);
  return label && parse_label(row[names[*label]]).has_value() &&
         has_shape(fields, {.has_labels = true}) && !has_shape(fields, {.has_preferences = true});
}

}  // namespace weft
