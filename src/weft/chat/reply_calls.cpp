#include "weft/chat/reply_calls.h"

#include <fmt/format.h>

#include "weft/base/function_ref.h"
#include "weft/chat/reply_markers.h"
#include "weft/io/json.h"

namespace weft::reply {
namespace {

// Llama 3 may write it before a call, though its template does not.
constexpr std::string_view kPythonTag = "<|python_tag|>";

const OrderedJson& member(const OrderedJson& object, const char* key) {
  static const OrderedJson kNull;
  return object.is_object() && object.contains(key) ? object[key] : kNull;
}

void add_types(const OrderedJson& schema, Strings& types) {
  for (const OrderedJson& type : member(schema, "type")) {  // A lone value is its own list.
    if (type.is_string()) types.push_back(type == "integer" ? "number" : type.get<std::string>());
  }
  for (const OrderedJson& value : member(schema, "enum")) types.emplace_back(value.type_name());
  for (const char* choices : {"anyOf", "oneOf"}) {
    for (const OrderedJson& choice : member(schema, choices)) add_types(choice, types);
  }
}

// Such templates write 7 and "7" alike, so the tool's schema decides.
std::string typed_value(std::string_view text, const Strings& types) {
  std::string_view rest = text;
  const std::optional<std::string> literal = take_literal(rest);
  if (!literal || !trim(rest).empty()) return dump_json(text);
  const Json value = parse_json(*literal);
  const bool is_text =
      value.is_string() || (contains(types, "string") && !contains(types, value.type_name()));
  return is_text ? dump_json(text) : *literal;
}

// Moves past the first `end` for whose rest the test holds, and gives the text before it.
std::optional<std::string_view> take_until(std::string_view& text, std::string_view end,
                                           FunctionRef<bool(std::string_view)> may_follow) {
  for (size_t at = 0; (at = text.find(end, at)) != kNowhere; ++at) {
    if (!may_follow(text.substr(at + end.size()))) continue;
    const std::string_view value = text.substr(0, at);
    text.remove_prefix(at + end.size());
    return value;
  }
  return std::nullopt;
}

bool may_be_next(std::string_view text, std::string_view marker) {
  return match(text, marker) != Match::kNone;
}

std::string member_text(std::string_view key, std::string_view value) {
  return fmt::format("{}: {}", dump_json(key), value);
}

std::string object_text(const Strings& members) { return '{' + join(members, ", ") + '}'; }

}  // namespace
}  // namespace weft::reply

namespace weft {

CallParser::CallParser(CallSyntax syntax, const OrderedJson& tools)
    : syntax_(std::move(syntax)),
      is_bare_(syntax_.start.find('<') == std::string::npos &&
               reply::first_tag(syntax_.start).empty()) {
  for (const OrderedJson& tool : tools) {
    const OrderedJson& function = reply::member(tool, "function");
    const OrderedJson& name = reply::member(function, "name");
    if (!name.is_string()) continue;
    ParameterTypes& parameters = tools_[name.get<std::string>()];
    for (const auto& item :
         reply::member(reply::member(function, "parameters"), "properties").items())
      reply::add_types(item.value(), parameters[item.key()]);
  }
  if (!is_bare_) {
    openings_ = {syntax_.start};
    if (!reply::first_tag(syntax_.separator).empty()) openings_.push_back(syntax_.separator);
  } else if (syntax_.style == CallSyntax::Style::kJsonCall) {
    openings_ = {syntax_.start + '{' + dump_json(syntax_.name_key),
                 syntax_.start + R"({"type": "function")", std::string(reply::kPythonTag)};
  } else {
    for (const auto& [name, parameters] : tools_)
      openings_.push_back(syntax_.start + name + syntax_.after_name[0]);
  }
}

std::vector<ToolCall> CallParser::take_calls(std::string_view& text, bool is_complete) const {
  using reply::take;
  std::vector<ToolCall> calls;
  std::string_view rest = text;
  if (is_bare_) take(rest, reply::kPythonTag);
  if (!take(rest, syntax_.start) && !take(rest, syntax_.separator)) return calls;
  do {
    std::optional<ToolCall> call = take_call(rest, is_complete);
    if (!call) break;
    calls.push_back(std::move(*call));
    text = rest;
  } while (syntax_.takes_several && take(rest, syntax_.separator));
  if (!calls.empty()) reply::take_start_of(text, syntax_.finish);
  return calls;
}

std::optional<ToolCall> CallParser::take_call(std::string_view& text, bool is_complete) const {
  std::optional<ToolCall> call =
      syntax_.style == CallSyntax::Style::kJsonCall ? take_json_call(text) : take_named_call(text);
  if (!call || call->name.empty() || !call->arguments.starts_with('{') ||
      !reply::is_valid_json(call->arguments) || (is_bare_ && !tools_.contains(call->name)))
    return std::nullopt;
  const reply::Match closed = reply::match(text, syntax_.close);
  if (closed == reply::Match::kWhole) return call;
  if (closed == reply::Match::kNone || !is_complete) return std::nullopt;
  text.remove_prefix(text.size());
  return call;
}

std::optional<ToolCall> CallParser::take_json_call(std::string_view& text) const {
  using reply::take;
  ToolCall call;
  if (!take(text, "{")) return std::nullopt;
  do {
    const std::optional<std::string> key_text = reply::take_literal(text);
    const auto value = key_text && take(text, ":") ? reply::take_literal(text) : std::nullopt;
    const Json key = parse_json_or_null(key_text.value_or(""));
    if (!value || !key.is_string()) return std::nullopt;
    const std::string plain = value->starts_with('"') ? parse_json(*value).get<std::string>() : "";
    if (key == syntax_.name_key) {
      call.name = plain;
    } else if (key == syntax_.arguments_key || key == "arguments" || key == "parameters") {
      call.arguments = *value == "null" ? "{}" : trim(plain.empty() ? *value : plain);
    } else if (key != "type" && !key.get<std::string>().ends_with("id")) {
      return std::nullopt;  // It would be lost.
    }
  } while (take(text, ","));
  if (call.arguments.empty() && !is_bare_) call.arguments = "{}";
  return take(text, "}") ? std::optional(call) : std::nullopt;
}

std::optional<ToolCall> CallParser::take_named_call(std::string_view& text) const {
  const std::string_view name = reply::take_word(text);
  // The server gives each call an id of its own.
  if (syntax_.after_name.size() > 1 && reply::take(text, syntax_.after_name[0]))
    reply::take_word(text);
  if (!reply::take(text, syntax_.after_name.back())) return std::nullopt;
  std::optional<std::string> arguments =
      syntax_.style == CallSyntax::Style::kObject     ? reply::take_literal(text, syntax_.quote)
      : syntax_.style == CallSyntax::Style::kKeywords ? take_keywords(text)
                                                      : take_parameters(text, name);
  if (!arguments) return std::nullopt;
  return ToolCall{std::string(name), std::move(*arguments)};
}

std::optional<std::string> CallParser::take_keywords(std::string_view& text) const {
  using reply::take;
  // A string without escapes ends at a quote that the next keyword or the call's end follows.
  const auto may_follow = [&](std::string_view rest) {
    if (take(rest, ",")) return !reply::take_word(rest).empty() && take(rest, "=");
    return take(rest, ")") && (reply::may_be_next(rest, syntax_.separator) ||
                               reply::may_be_next(rest, syntax_.finish.substr(0, 1)));
  };
  Strings members;
  while (!reply::is_next(text, ")")) {
    const std::string_view key = reply::take_word(text);
    if (key.empty() || !take(text, "=")) return std::nullopt;
    std::optional<std::string> value;
    if (!syntax_.quote.empty() && take(text, syntax_.quote)) {
      if (const auto raw = reply::take_until(text, syntax_.quote, may_follow))
        value = dump_json(*raw);
    } else {
      value = reply::take_literal(text);
    }
    if (!value) return std::nullopt;
    members.push_back(reply::member_text(key, *value));
    if (!take(text, ",")) break;
  }
  return reply::object_text(members);
}

std::optional<std::string> CallParser::take_parameters(std::string_view& text,
                                                       std::string_view tool) const {
  const auto known = tools_.find(tool);
  Strings members;
  while (reply::take(text, syntax_.key_start)) {
    const std::string_view key = text.substr(0, text.find(trim(syntax_.value_start)[0]));
    text.remove_prefix(key.size());
    const bool tells_strings = !syntax_.string_start.empty();
    const bool is_string = tells_strings && reply::take(text, syntax_.string_start);
    if (!is_string && !reply::take(text, syntax_.value_start)) return std::nullopt;
    const std::optional<std::string_view> value = take_parameter_text(text);
    if (!value) return std::nullopt;
    Strings types;
    if (is_string) {
      types = {"string"};
    } else if (!tells_strings && known != tools_.end() && known->second.contains(trim(key))) {
      types = known->second.find(trim(key))->second;
    }
    members.push_back(reply::member_text(trim(key), reply::typed_value(*value, types)));
  }
  return reply::object_text(members);
}

// Only the template's own white space is dropped, since a value's may be an indent.
std::optional<std::string_view> CallParser::take_parameter_text(std::string_view& text) const {
  constexpr std::string_view kCdataStart = "<![CDATA[";
  const std::string_view start = syntax_.value_start;
  const std::string_view end = reply::trim_start(syntax_.value_end);
  const std::string_view leading = start.substr(reply::trim_end(start).size());
  const std::string trailing = syntax_.value_end.substr(0, syntax_.value_end.size() - end.size());
  const auto may_follow = [&](std::string_view rest) {
    return reply::may_be_next(rest, syntax_.key_start) || reply::may_be_next(rest, syntax_.close);
  };
  if (text.starts_with(kCdataStart)) {
    text.remove_prefix(kCdataStart.size());
    return reply::take_until(text, "]]>" + std::string(end), may_follow);
  }
  std::optional<std::string_view> value = reply::take_until(text, end, may_follow);
  if (value && value->starts_with(leading)) value->remove_prefix(leading.size());
  if (value && value->ends_with(trailing)) value->remove_suffix(trailing.size());
  return value;
}

}  // namespace weft
