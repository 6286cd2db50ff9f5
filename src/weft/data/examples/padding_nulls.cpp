#include "weft/data/examples/padding_nulls.h"

#include <algorithm>
#include <set>

#include "weft/data/examples/row_fields.h"
#include "weft/data/formats/table.h"

namespace weft {
namespace {

// In a JSON schema, only these may be null.
bool holds_any_value(const std::string& keyword) {
  return keyword == "default" || keyword == "const" || keyword == "example" ||
         keyword == "examples";
}

bool has_padding(const OrderedJson& value, bool is_schema) {
  if (value.is_array()) {
    return std::ranges::any_of(
        value, [&](const OrderedJson& item) { return has_padding(item, is_schema); });
  }
  if (!value.is_object()) return false;
  // A tool has a description, or the calls' arguments would pass for schemas.
  const bool is_tool = value.contains("name") && value.contains("description");
  for (const auto& [key, member] : value.get_ref<const OrderedJson::object_t&>()) {
    if (is_schema && holds_any_value(key)) continue;
    if (member.is_null()
            ? is_schema || (key == "tool_calls" && member_named(value, "role") == "user")
            : key != "arguments" &&
                  has_padding(member, is_schema || (is_tool && key == "parameters")))
      return true;
  }
  return false;
}

bool admits_null(const OrderedJson& schema) {
  const OrderedJson& type = member_named(schema, "type");
  return std::ranges::count(type, OrderedJson("null")) > 0 ||
         member_named(schema, "nullable") == true ||
         std::ranges::any_of(member_named(schema, "anyOf"), [](const OrderedJson& one) {
           return member_named(one, "type") == "null";
         });
}

using RequiredArguments = std::set<std::pair<std::string, std::string>>;

// Notes the arguments that tools require, since a call cannot have been written without those.
void note_tools(const OrderedJson& value, RequiredArguments& required) {
  if (!value.is_structured()) return;
  const OrderedJson& name = member_named(value, "name");
  for (const OrderedJson& argument : member_named(member_named(value, "parameters"), "required")) {
    if (name.is_string() && argument.is_string())
      required.emplace(name.get<std::string>(), argument.get<std::string>());
  }
  for (const OrderedJson& inner : value) note_tools(inner, required);
}

// `function` is given if the value is the arguments of a call.
void remove_padding(OrderedJson& value, const RequiredArguments& required,
                    const std::string& function = "") {
  if (value.is_binary() && value.get_binary().subtype() == kJsonTextSubtype) {
    value = parse_ordered_json(std::string(value.get_binary().begin(), value.get_binary().end()));
  } else if (value.is_array()) {
    for (OrderedJson& item : value) remove_padding(item, required);
  } else if (value.is_object()) {
    const OrderedJson& given_name = member_named(value, "name");
    const std::string name = given_name.is_string() ? given_name.get<std::string>() : "";
    const bool may_default_to_null = admits_null(value);
    OrderedJson::object_t kept;
    for (auto& [key, member] : value.get_ref<OrderedJson::object_t&>()) {
      if (member.is_null() && !required.contains({function, key}) &&
          !(key == "default" && may_default_to_null))
        continue;
      remove_padding(member, required, key == "arguments" ? name : "");
      kept.emplace_back(key, std::move(member));
    }
    value = std::move(kept);
  }
}

}  // namespace

bool has_padding_nulls(const OrderedJson& row) { return has_padding(row, false); }

void drop_padding_nulls(OrderedJson& row) {
  RequiredArguments required;
  note_tools(row, required);
  for (OrderedJson& field : row) remove_padding(field, required);
}

}  // namespace weft
