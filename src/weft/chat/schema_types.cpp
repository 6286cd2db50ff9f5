#include "weft/chat/schema_types.h"

#include "weft/io/json.h"

namespace weft::reply {
namespace {

constexpr int kDeepestSchema = 100;

JsonTypes type_named(const OrderedJson& name) {
  static const std::map<std::string, JsonTypes> kTypes = {
      {"string", kStrings}, {"number", kNumbers}, {"integer", kNumbers}, {"boolean", kBooleans},
      {"null", kNulls},     {"array", kArrays},   {"object", kObjects}};
  const auto found = name.is_string() ? kTypes.find(name.get<std::string>()) : kTypes.end();
  return found == kTypes.end() ? 0 : found->second;
}

// Every type if there is no list. A lone value is its own list.
template <typename TypesOf>
JsonTypes any_in(const OrderedJson& list, const TypesOf& types_of) {
  JsonTypes types = list.is_null() ? kAllTypes : 0;
  for (const OrderedJson& item : list) types |= types_of(item);
  return types;
}

}  // namespace

JsonTypes type_of(const OrderedJson& value) { return type_named(value.type_name()); }

JsonTypes SchemaTypes::of(const OrderedJson& schema, int depth) {
  if (!schema.is_object() || depth > kDeepestSchema) return schema == false ? 0 : kAllTypes;
  const auto [entry, is_new] = known_.emplace(&schema, kAllTypes);
  if (!is_new) return entry->second;
  const auto of_part = [&](const OrderedJson& part) { return of(part, depth + 1); };
  JsonTypes types =
      any_in(member(schema, "type"), type_named) & any_in(member(schema, "enum"), type_of) &
      any_in(member(schema, "anyOf"), of_part) & any_in(member(schema, "oneOf"), of_part);
  if (schema.contains("const")) types &= type_of(schema["const"]);
  for (const OrderedJson& part : member(schema, "allOf")) types &= of_part(part);
  if (const OrderedJson* target = target_of(schema)) types &= of_part(*target);
  return entry->second = types;
}

const OrderedJson* SchemaTypes::target_of(const OrderedJson& schema) const {
  return referenced_schema(root_, member(schema, "$ref"));
}

const OrderedJson* SchemaTypes::alias_of(const OrderedJson& schema) const {
  if (const OrderedJson* target = target_of(schema)) return target;
  const OrderedJson& parts = member(schema, "allOf");
  return parts.is_array() && parts.size() == 1 ? &parts[0] : nullptr;
}

const OrderedJson& SchemaTypes::resolved_root() const {
  const OrderedJson* schema = &root_;
  for (int depth = 0; depth < kDeepestSchema && !schema->contains("properties"); ++depth) {
    if (const OrderedJson* alias = alias_of(*schema)) schema = alias;
  }
  return *schema;
}

}  // namespace weft::reply
