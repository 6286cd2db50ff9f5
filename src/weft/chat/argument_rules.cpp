#include "weft/chat/argument_rules.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/chat/reply_markers.h"
#include "weft/chat/scalar_patterns.h"
#include "weft/grammar/lark.h"
#include "weft/grammar/schema.h"
#include "weft/io/json.h"

namespace weft::reply {
namespace {

// A rule's parameter has a bit for each property that has been written.
constexpr size_t kMostProperties = 64;
constexpr const char* kAnyKey = "/[A-Za-z_][A-Za-z0-9_.-]*/";

bool is_json(const CallSyntax& syntax) {
  return syntax.style == CallSyntax::Style::kJsonCall ||
         (syntax.style == CallSyntax::Style::kObject && syntax.quote.empty());
}

// A function takes only the arguments that it lists, unless its schema says otherwise.
OrderedJson schema_of_arguments(const OrderedJson& parameters) {
  OrderedJson schema = parameters.is_null() ? OrderedJson{{"properties", OrderedJson::object()}}
                                            : enforceable_schema(parameters);
  if (!schema.is_object() || (SchemaTypes(schema).of(schema) & kObjects) == 0)
    fail("its parameters must be of the type object");
  schema["type"] = "object";
  const OrderedJson& properties = member(schema, "properties");
  const bool lists_all =
      properties.is_object() &&
      std::ranges::all_of(member(schema, "required"),
                          [&](const OrderedJson& key) {
                            return key.is_string() && properties.contains(key.get<std::string>());
                          }) &&
      std::ranges::none_of(std::array{"additionalProperties", "patternProperties", "minProperties",
                                      "allOf", "anyOf", "oneOf", "$ref", "enum", "const"},
                           [&](const char* keyword) { return schema.contains(keyword); });
  if (lists_all) schema["additionalProperties"] = false;
  return schema;
}

// For the syntaxes in which the arguments are no JSON object. Whatever is JSON within them is left
// to llguidance.
class ArgumentRules {
 public:
  ArgumentRules(LarkWriter& lark, const CallSyntax& syntax, const OrderedJson& root)
      : lark_(lark), syntax_(syntax), root_(root), types_(root), scalars_(lark, types_) {}

  std::string arguments() {
    if (syntax_.style == CallSyntax::Style::kObject) return container(root_, kObjects);
    const OrderedJson* schema = &root_;
    for (; schema != &types_.resolved_root(); schema = types_.alias_of(*schema))
      require_nothing_else(*schema, schema->contains("$ref") ? "$ref" : "allOf");
    return members(*schema);
  }

  // The parser then types each value as well as it can.
  std::string any_parameters() {
    const std::string text = lark_.then(lark_.lacking({syntax_.value_end}), syntax_.value_end);
    const std::string start =
        any_of({lark_.exact(syntax_.value_start), lark_.exact(syntax_.string_start)});
    return fmt::format("({} {} {} {})*", lark_.spaced(syntax_.key_start), kAnyKey, start, text);
  }

 private:
  bool has(const OrderedJson& schema, JsonTypes types) { return (types_.of(schema) & types) != 0; }

  static void require_nothing_else(const OrderedJson& schema, const std::string& keyword) {
    for (const auto& item : schema.items()) {
      if (item.key() != keyword && item.key() != "type" && item.key() != "$defs")
        refuse_keywords(schema, {keyword});
    }
  }

  // Empty if the schema allows none of these types.
  std::string json(const OrderedJson& schema, JsonTypes types) {
    if (!has(schema, types)) return "";
    OrderedJson part = schema.is_object() ? schema : OrderedJson::object();
    // Booleans and null may stay, since every syntax takes them as JSON too.
    if (has(schema, ~(types | kBooleans | kNulls))) {
      part = {{"type", OrderedJson::array()}, {"allOf", OrderedJson::array({std::move(part)})}};
      for (const auto& [type, name] :
           {std::pair(kNumbers, "number"), {kArrays, "array"}, {kObjects, "object"}}) {
        if (has(schema, types & type)) part["type"].push_back(name);
      }
    }
    if (root_.contains("$defs") && dump_json(part).find(R"("$ref")") != kNowhere)
      part["$defs"] = root_["$defs"];
    return lark_.rule(json_rule(part));
  }

  std::string words(const OrderedJson& schema) {
    return any_of({scalars_.of(schema, kBooleans), scalars_.of(schema, kNulls)});
  }

  // A quote of one character ends a string only where the argument may end.
  std::string quoted(const std::string& pattern) {
    const std::string& quote = syntax_.quote;
    const Strings ends = quote.size() == 1 ? Strings{quote + ',', quote + ')'} : Strings{quote};
    return lark_.exact(quote) + ' ' + lark_.then(pattern + " & " + lark_.lacking(ends), quote);
  }

  // Empty if the schema allows nothing.
  std::string literal(const OrderedJson& schema) {
    const bool is_nested = syntax_.style == CallSyntax::Style::kObject;
    const bool is_raw = !syntax_.quote.empty();
    const JsonTypes as_json = is_nested ? kNumbers : kNumbers | kArrays | kObjects;
    Strings choices = {json(schema, is_raw ? as_json : as_json | kStrings)};
    if (const std::string word = words(schema); !word.empty())
      choices.push_back(lark_.terminal(word));
    if (is_raw && has(schema, kStrings)) choices.push_back(quoted(scalars_.of(schema, kStrings)));
    for (const JsonTypes type : {kArrays, kObjects}) {
      if (is_nested && has(schema, type)) choices.push_back(container(schema, type));
    }
    return any_of(choices);
  }

  // From the end of its key. Where nothing says that a value is a string, one that reads as another
  // type of the schema's is that, and only a list or an object can be told by its first character.
  std::string parameter(const OrderedJson& schema) {
    const std::string& end = syntax_.value_end;
    const bool is_told = !syntax_.string_start.empty();
    const bool is_mixed = !is_told && has(schema, kStrings);
    std::string text = scalars_.of(schema, kStrings);
    if (!text.empty()) {
      text += fmt::format(" & {} & {}", lark_.lacking({end}), lark_.not_starting({"<![CDATA["}));
      const std::string others = ScalarPatterns::lookalikes(is_told ? 0 : types_.of(schema));
      if (!others.empty()) text += " & ~" + others;
    }
    const std::string scalar = any_of(
        {is_mixed ? text : "", is_mixed ? scalars_.of(schema, kNumbers) : "", words(schema)});
    const std::string rest = json(schema, kArrays | kObjects | (is_mixed ? 0 : kNumbers));
    const std::string value = any_of({scalar.empty() ? "" : lark_.then(scalar, end),
                                      rest.empty() ? "" : rest + ' ' + lark_.exact(end)});
    return any_of({value.empty() ? "" : lark_.exact(syntax_.value_start) + ' ' + value,
                   is_told && !text.empty()
                       ? lark_.exact(syntax_.string_start) + ' ' + lark_.then(text, end)
                       : ""});
  }

  std::string key_rule(const std::string& key) {
    std::string_view rest = key;
    const bool is_word = !key.empty() && take_word(rest) == key;
    if (syntax_.style == CallSyntax::Style::kObject) {
      if (is_word && key.find(':') == kNowhere) return lark_string(key);
      if (key.find(syntax_.quote) == kNowhere) return quoted(lark_string(key));
    } else if (is_word ||
               (syntax_.style == CallSyntax::Style::kParameters && !key.empty() &&
                trim(key) == key && key.find(trim(syntax_.value_start)[0]) == kNowhere)) {
      return lark_string(key);
    }
    fail("its name cannot be written in this model's syntax for calls; rename it");
  }

  // Empty if the schema allows no value.
  std::string member_rule(const std::string& key, const OrderedJson& schema) {
    const bool is_tagged = syntax_.style == CallSyntax::Style::kParameters;
    const std::string value = is_tagged ? parameter(schema) : literal(schema);
    if (value.empty()) return "";
    if (is_tagged) return lark_.rule(join({lark_.spaced(syntax_.key_start), key, value}, " "));
    const char* sign = syntax_.style == CallSyntax::Style::kKeywords ? R"("=")" : R"(":" " "?)";
    return lark_.rule(join({key, sign, value}, " "));
  }

  // Those that are required come first.
  Strings named_members(const OrderedJson& schema, size_t& required) {
    const OrderedJson& properties = member(schema, "properties");
    Strings keys;
    const auto add = [&](const std::string& key) {
      if (!contains(keys, key)) keys.push_back(key);
      if (keys.size() > kMostProperties)
        fail("in this model's syntax for calls, an object may have at most {} properties",
             kMostProperties);
    };
    for (const OrderedJson& key : member(schema, "required")) {
      if (!key.is_string()) fail("\"required\" must be a list of strings");
      add(key);
    }
    required = keys.size();
    for (const auto& item : properties.items()) add(item.key());
    Strings rules;
    for (const std::string& key : keys) {
      with_context(
          [&] {
            const OrderedJson& value =
                properties.contains(key) ? properties[key] : member(schema, "additionalProperties");
            std::string rule = member_rule(key_rule(key), value);
            if (rule.empty() && rules.size() < required) fail("no value is valid under its schema");
            if (!rule.empty()) rules.push_back(std::move(rule));
          },
          "in '{}'", excerpt(key));
    }
    return rules;
  }

  // In any order, since some templates sort them and their models do too. Others than those that
  // the schema lists are written only if it lists none.
  std::string members(const OrderedJson& schema) {
    refuse_keywords(schema, {"patternProperties", "minProperties", "maxProperties", "enum", "const",
                             "allOf", "anyOf", "oneOf", "$ref"});
    const std::string comma = syntax_.style == CallSyntax::Style::kParameters ? "" : R"("," " "?)";
    size_t required = 0;
    const Strings rules = named_members(schema, required);
    if (rules.empty()) {
      const std::string any = member(schema, "properties").empty()
                                  ? member_rule(kAnyKey, member(schema, "additionalProperties"))
                                  : "";
      return any.empty() ? "" : fmt::format("({0} ({1} {0})*)?", any, comma);
    }
    const std::string more = lark_.new_name();
    Strings firsts;
    Strings others = {required == 0 ? R"("")" : fmt::format(R"("" %if is_ones([0:{}]))", required)};
    for (size_t bit = 0; bit < rules.size(); ++bit) {
      firsts.push_back(fmt::format("{} {}::{:#x}", rules[bit], more, uint64_t{1} << bit));
      others.push_back(fmt::format("{0} {1} {2}::set_bit({3}) %if bit_clear({3})", comma,
                                   rules[bit], more, bit));
    }
    lark_.define(more + "::_", join(others, "\n | "));
    return lark_.rule(join(firsts, " | ")) + (required == 0 ? "?" : "");
  }

  std::string items(const OrderedJson& schema) {
    refuse_keywords(schema, {"prefixItems", "enum", "const", "allOf", "oneOf"});
    const auto count = [&](const char* keyword, int64_t usual) {
      return schema.contains(keyword) ? schema[keyword].get<int64_t>() : usual;
    };
    const std::string value = literal(member(schema, "items"));
    const int64_t least = count("minItems", 0);
    const int64_t most = value.empty() ? 0 : count("maxItems", -1);
    if (most >= 0 && most < least) fail("no list is valid under its schema");
    if (most == 0) return "";
    const std::string item = lark_.rule(value);
    const std::string more =
        most == 1 ? ""
                  : fmt::format(R"(("," " "? {}){{{},{}}})", item, std::max<int64_t>(least - 1, 0),
                                most < 0 ? "" : std::to_string(most - 1));
    return fmt::format("({} {}){}", item, more, least == 0 ? "?" : "");
  }

  // A list or an object whose strings have the syntax's own quotes.
  std::string container(const OrderedJson& schema, JsonTypes type) {
    const auto [entry, is_new] = containers_.try_emplace({&schema, type});
    if (!is_new) return entry->second;
    const std::string name = entry->second = lark_.new_name();
    Strings choices;
    if (const OrderedJson* alias = types_.alias_of(schema)) {
      require_nothing_else(schema, schema.contains("$ref") ? "$ref" : "allOf");
      choices = {container(*alias, type)};
    } else if (schema.contains("anyOf")) {
      require_nothing_else(schema, "anyOf");
      for (const OrderedJson& choice : schema["anyOf"]) {
        if (has(choice, type)) choices.push_back(container(choice, type));
      }
    } else {
      choices = {type == kArrays ? fmt::format(R"("[" {} "]")", items(schema))
                                 : fmt::format(R"("{{" {} "}}")", members(schema))};
    }
    lark_.define(name, join(choices, " | "));
    return name;
  }

  LarkWriter& lark_;
  const CallSyntax& syntax_;
  const OrderedJson& root_;
  SchemaTypes types_;
  ScalarPatterns scalars_;
  std::map<std::pair<const OrderedJson*, JsonTypes>, std::string> containers_;
};

}  // namespace

std::string arguments_rule(LarkWriter& lark, const CallSyntax& syntax,
                           const OrderedJson& parameters) {
  const OrderedJson schema = schema_of_arguments(parameters);
  if (is_json(syntax)) return lark.rule(json_rule(schema));
  return ArgumentRules(lark, syntax, schema).arguments();
}

std::string any_arguments_rule(LarkWriter& lark, const CallSyntax& syntax) {
  const OrderedJson any = OrderedJson::object();
  if (syntax.style != CallSyntax::Style::kParameters) return arguments_rule(lark, syntax, any);
  return ArgumentRules(lark, syntax, any).any_parameters();
}

}  // namespace weft::reply
