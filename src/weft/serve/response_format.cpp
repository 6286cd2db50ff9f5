#include "weft/serve/response_format.h"

#include "weft/grammar/lark.h"
#include "weft/grammar/schema.h"
#include "weft/grammar/schema_parts.h"

namespace weft {
namespace {

void require_only(const OrderedJson& object, const Strings& known) {
  if (!object.is_object()) fail("it must be an object, with {}", join(known, " or "));
  for (const auto& [name, value] : object.items()) {
    if (!contains(known, name) && !value.is_null() && value != false)
      fail("\"{}\" is not supported here; these are: {}", excerpt(name), join(known, ", "));
  }
}

std::string any_object_rule() { return json_rule({{"type", "object"}}); }

// vLLM also takes a schema's text.
std::string schema_rule(const OrderedJson& given, bool /*starts_text*/ = false) {
  return json_rule(given.is_string() ? parse_ordered_json(given.get<std::string>()) : given);
}

std::string listed_choice_rule(const OrderedJson& given, bool starts_text) {
  if (!given.is_array() ||
      !std::all_of(given.begin(), given.end(), [](const auto& one) { return one.is_string(); }))
    fail("the choices must be a list of strings");
  return choice_rule(given.get<Strings>(), starts_text);
}

// The schema is enforced whether or not it is `strict`.
std::string openai_rule(const OrderedJson& given, bool /*starts_text*/) {
  const OrderedJson& type = member(given, "type");
  if (type == "json_schema") {
    require_only(given, {"type", "json_schema"});
    const OrderedJson& named = member(given, "json_schema");
    if (member(named, "schema").is_null())
      fail(R"(it must have "json_schema": {{"name": ..., "schema": {{...}}}})");
    require_only(named, {"name", "description", "schema", "strict"});
    return schema_rule(named["schema"]);
  }
  if (type == "text") {
    require_only(given, {"type"});
    return "";
  }
  if (type != "json_object")
    fail(R"(it must be an object whose type is "text", "json_object" or "json_schema")");
  require_only(given, {"type", "schema"});  // The second is llama.cpp's.
  const OrderedJson& schema = member(given, "schema");
  return schema.is_null() ? any_object_rule() : schema_rule(schema);
}

std::string vllm_rule(const OrderedJson& given, bool starts_text) {
  require_only(given, {"json", "json_object", "choice"});
  Strings rules;
  for (const auto& [name, value] : given.items()) {
    if (value.is_null() || value == false) continue;
    if (name == "json_object" && value != true) fail("json_object must be true or false");
    rules.push_back(name == "json"     ? schema_rule(value)
                    : name == "choice" ? listed_choice_rule(value, starts_text)
                                       : any_object_rule());
  }
  if (rules.size() > 1) fail("it may have only one of json, json_object and choice");
  return rules.empty() ? "" : rules[0];
}

}  // namespace

ResponseFormat parse_response_format(Fields& fields, bool starts_text) {
  using Reader = std::string (*)(const OrderedJson&, bool);
  constexpr std::array<std::pair<const char*, Reader>, 5> kReaders = {{
      {"response_format", openai_rule},
      {"structured_outputs", vllm_rule},
      {"guided_json", schema_rule},
      {"guided_choice", listed_choice_rule},
      {"json_schema", schema_rule},
  }};
  ResponseFormat format;
  for (const auto& [field, read] : kReaders) {
    const OrderedJson given = fields.take_ordered(field);
    std::string rule;
    try {
      if (!given.is_null()) rule = read(given, starts_text);
    } catch (const Error& error) {
      Fields::refuse(field, error.what());
    }
    if (rule.empty()) continue;
    if (!format.rule.empty())
      Fields::refuse(field, fmt::format("{} gives a format too; send only one", format.field));
    format = {field, std::move(rule)};
  }
  return format;
}

void constrain(ApiRequest& request, const ServedModel& served, std::string lark,
               std::string field) {
  request.compile_grammar = [&served, lark = std::move(lark), field = std::move(field)] {
    try {
      return served.model.grammars.compile(lark);
    } catch (const Error& error) {
      Fields::refuse(field, error.what());
    }
  };
}

}  // namespace weft
