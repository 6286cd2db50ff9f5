#include "weft/grammar/schema.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/grammar/schema_merges.h"
#include "weft/grammar/schema_parts.h"
#include "weft/grammar/schema_repairs.h"
#include "weft/io/json.h"

namespace weft {
namespace {

constexpr size_t kMostSchemaBytes = 512 << 10;
constexpr int64_t kMostSubschemas = 5'000;
constexpr int64_t kMostSchemaDepth = 100;  // Through $refs too.
constexpr size_t kMostNamedKeys = 500;
constexpr size_t kMostKeyPatterns = 20;
constexpr int64_t kMostItems = 10'000;
constexpr int64_t kMostCharacters = 1'000'000;
constexpr int64_t kLargestExact = int64_t{1} << 53;  // llguidance holds numbers as doubles.

bool is_annotation(const std::string& keyword) {
  static const Strings kAnnotations = {"$schema",   "$id",         "id",          "$comment",
                                       "$anchor",   "$defs",       "definitions", "title",
                                       "default",   "examples",    "deprecated",  "readOnly",
                                       "writeOnly", "description", "example",     "discriminator"};
  return contains(kAnnotations, keyword) || (keyword.starts_with("x-") && keyword != "x-guidance");
}

// Generators of schemas write these, and they rule nothing out.
bool is_vacuous(const std::string& keyword, const OrderedJson& value) {
  if (keyword == "uniqueItems" || keyword == "nullable") return value == false;
  return keyword == "propertyNames" && (value == true || value == OrderedJson::object() ||
                                        value == OrderedJson{{"type", "string"}});
}

class SchemaChecker {
 public:
  explicit SchemaChecker(const OrderedJson& root) : root_(root) {}

  OrderedJson run() {
    OrderedJson checked = schema(root_, {"#"});
    if (!definitions_.empty()) checked["$defs"] = std::move(definitions_);
    return checked;
  }

 private:
  struct Place {
    Place operator/(const std::string& step) const { return {path + "/" + excerpt(step), depth}; }

    std::string path;
    int64_t depth = 0;
  };

  [[noreturn]] static void refuse(const Place& place, std::string_view reason) {
    fail("at {}: {}", place.path, reason);
  }

  void count_subschema() {
    if (++subschemas_ > kMostSubschemas)
      fail("it has over {} subschemas, counting each part of a constant", kMostSubschemas);
  }

  static void require_at_most(size_t most, const OrderedJson& entries, const Place& place) {
    if (entries.size() > most) refuse(place, fmt::format("it may have at most {} entries", most));
  }

  OrderedJson schema(const OrderedJson& given, Place place) {
    count_subschema();
    if (++place.depth > kMostSchemaDepth)
      fail("it is nested over {} deep, counting each $ref", kMostSchemaDepth);
    if (given.is_boolean()) return given;
    if (!given.is_object()) refuse(place, "a schema must be an object or a boolean");
    // llguidance takes keywords in runs between the applicators, so those go last.
    OrderedJson checked = OrderedJson::object();
    for (const bool applicators : {false, true}) {
      for (const auto& [name, value] : given.items()) {
        if (is_applicator(name) == applicators && !is_annotation(name) && !is_vacuous(name, value))
          checked[name] =
              applicators ? applicator(name, value, place) : keyword(name, value, place);
      }
    }
    if (given.contains("$id") && &given != &root_) note_nested_id(place);
    check_together(checked, place);
    repair_subschema(checked);
    return checked;
  }

  static bool is_applicator(const std::string& name) {
    static const Strings kApplicators = {"const", "enum", "allOf", "anyOf", "oneOf", "$ref"};
    return contains(kApplicators, name);
  }

  OrderedJson applicator(const std::string& name, const OrderedJson& value, const Place& parent) {
    const Place place = parent / name;
    if (name == "$ref") return reference(value, place);
    if (name != "const" && !value.is_array()) refuse(place, "it must be a list");
    if (name.ends_with("Of")) return schemas(value, place);
    if (name == "const") {
      check_constant(value, place);
    } else {
      for (const OrderedJson& option : value) check_constant(option, place);
    }
    return value;
  }

  OrderedJson keyword(const std::string& name, const OrderedJson& value, const Place& parent) {
    static const Strings kBounds = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"};
    const Place place = parent / name;
    if (name == "properties" || name == "required") require_at_most(kMostNamedKeys, value, place);
    if (name == "patternProperties") require_at_most(kMostKeyPatterns, value, place);
    if (name == "properties" || name == "patternProperties" || name == "prefixItems" ||
        (name == "items" && value.is_array())) {
      const bool is_map = name.ends_with("roperties");
      if (is_map ? !value.is_object() : !value.is_array())
        refuse(place, is_map ? "it must be an object" : "it must be a list");
      return schemas(value, place);
    }
    if (name == "items" || name == "additionalItems" || name == "additionalProperties")
      return schema(value, place);
    if (name == "minLength" || name == "maxLength") return count(value, kMostCharacters, place);
    if (name == "minItems" || name == "maxItems" || name == "minProperties" ||
        name == "maxProperties")
      return count(value, kMostItems, place);
    if (contains(kBounds, name) && name.starts_with("exclusive") && value.is_boolean())
      return value;
    if (contains(kBounds, name)) return bound(value, name.ends_with("aximum"), place);
    if (name == "multipleOf") {
      if (!value.is_number() || value <= 0) refuse(place, "it must be a positive number");
      return value;
    }
    if (name == "format") return format(value, place);
    if (name == "type") return types(value, place);
    if (name == "required" || name == "pattern") return value;  // llguidance checks these.
    refuse(parent, fmt::format("the keyword \"{}\" is not enforced; {}", excerpt(name),
                               name == "nullable" ? "add \"null\" to the type instead"
                                                  : "remove it, and check the answer for it"));
  }

  OrderedJson schemas(const OrderedJson& given, const Place& place) {
    OrderedJson checked(given.type());
    for (const auto& [name, part] : given.items())
      (given.is_array() ? checked.emplace_back() : checked[name]) = schema(part, place / name);
    return checked;
  }

  static OrderedJson count(const OrderedJson& value, int64_t most, const Place& place) {
    if (!value.is_number() || value < 0 || value > most || value != value.get<int64_t>())
      refuse(place, fmt::format("it must be a whole number from 0 to {}", most));
    return value.get<int64_t>();
  }

  // The limits of 64-bit types are common bounds, and answers then keep to what a double holds.
  static OrderedJson bound(const OrderedJson& value, bool is_upper, const Place& place) {
    if (!value.is_number()) refuse(place, "it must be a number");
    const double outward = is_upper ? value.get<double>() : -value.get<double>();
    if (outward >= kLargestExact) return is_upper ? kLargestExact : -kLargestExact;
    if (-outward >= kLargestExact) refuse(place, "a bound of 2^53 or more is not enforced");
    return value;
  }

  void check_constant(const OrderedJson& value, const Place& place) {
    if (value.is_number() &&
        (std::abs(value.get<double>()) >= kLargestExact || !is_read_exactly(value)))
      refuse(place,
             "a number of 2^53 or more, or of over 15 digits, is not enforced; use a string");
    const auto needs_code = [](unsigned char byte) {
      return std::iscntrl(byte) != 0 &&
             std::string_view("\b\f\n\r\t").find(static_cast<char>(byte)) == std::string_view::npos;
    };
    if (value.is_string() && std::ranges::any_of(value.get_ref<const std::string&>(), needs_code))
      refuse(place, "an answer has no control characters, but for \\b, \\f, \\n, \\r and \\t");
    if (!value.is_structured()) return;
    if (value.is_object()) require_at_most(kMostNamedKeys, value, place);
    for (const OrderedJson& part : value) {
      count_subschema();
      check_constant(part, place);
    }
  }

  static OrderedJson types(const OrderedJson& value, const Place& place) {
    static const Strings kTypes = {"object",  "array",   "string", "number",
                                   "integer", "boolean", "null"};
    for (const OrderedJson& type : value.is_array() ? value : OrderedJson::array({value})) {
      if (!type.is_string() || !contains(kTypes, type.get<std::string>()))
        refuse(place, fmt::format("{} is no type; these are: {}", excerpt(dump_json(type)),
                                  join(kTypes, ", ")));
    }
    return value;
  }

  static OrderedJson format(const OrderedJson& value, const Place& place) {
    static const Strings kFormats = {"date-time", "time", "date", "duration", "email",
                                     "hostname",  "ipv4", "ipv6", "uuid",     "uri"};
    if (!value.is_string() || !contains(kFormats, value.get<std::string>()))
      refuse(place, fmt::format("the format {} is not enforced; these are: {}",
                                excerpt(dump_json(value)), join(kFormats, ", ")));
    return value;
  }

  static void check_together(OrderedJson& checked, const Place& place) {
    if (checked.contains("items") && checked["items"].is_array()) {
      if (checked.contains("prefixItems"))
        refuse(place, "beside prefixItems, items must be one schema");
      checked["prefixItems"] = checked["items"];
      checked["items"] = checked.value("additionalItems", OrderedJson(true));
    }
    checked.erase("additionalItems");  // It has a meaning only after a list of items.

    const OrderedJson required = checked.value("required", OrderedJson::array());
    const std::set<OrderedJson> named(required.begin(), required.end());
    const bool is_closed = checked.value("additionalProperties", OrderedJson()) == false &&
                           !checked.contains("patternProperties");
    if (!is_closed && checked.value("minProperties", size_t{0}) > named.size() + 1)
      refuse(place / "minProperties",
             "it is not enforced, since an answer could repeat a key; require the keys by name");
  }

  // A $ref inside would start from that subschema, and not from the root.
  void note_nested_id(const Place& place) {
    nested_id_ = place.path;
    if (!numbers_.empty()) refuse_nested_id();
  }

  [[noreturn]] void refuse_nested_id() const {
    refuse({nested_id_}, "a nested $id is not supported in a schema with $ref; remove the $id");
  }

  std::string reference(const OrderedJson& value, const Place& place) {
    if (!nested_id_.empty()) refuse_nested_id();
    const OrderedJson* found = referenced_schema(root_, value);
    if (found == nullptr)
      refuse(place, fmt::format("{} names no part of this schema; it must be like \"#/$defs/Name\"",
                                excerpt(dump_json(value))));
    const auto [entry, is_new] = numbers_.emplace(found, std::to_string(numbers_.size()));
    if (is_new) {
      OrderedJson definition = schema(*found, {excerpt(value.get<std::string>()), place.depth});
      definitions_[entry->second] = std::move(definition);
    }
    return "#/$defs/" + entry->second;
  }

  const OrderedJson& root_;
  int64_t subschemas_ = 0;
  std::map<const OrderedJson*, std::string> numbers_;
  OrderedJson definitions_ = OrderedJson::object();
  std::string nested_id_;
};

std::string text_of(const OrderedJson& schema) {
  return schema.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

}  // namespace

OrderedJson enforceable_schema(const OrderedJson& schema) {
  if (text_of(schema).size() > kMostSchemaBytes)
    fail("a schema may have at most {}", format_bytes(kMostSchemaBytes));
  OrderedJson checked = SchemaChecker(schema).run();
  require_affordable_merges(checked);
  return checked;
}

std::string json_rule(const OrderedJson& schema) {
  OrderedJson checked = enforceable_schema(schema);
  if (checked == false) fail("no value is valid under this schema");
  if (checked == true) checked = OrderedJson::object();
  // Unbounded white space lets a model go on until max_tokens. With \u escapes, a further key could
  // spell one that has a schema of its own.
  checked["x-guidance"] = {{"whitespace_pattern", R"( |\n[ \t]{0,32})"},
                           {"json_allowed_escapes", R"(bfnrt\")"}};
  return "%json " + text_of(checked);
}

}  // namespace weft
