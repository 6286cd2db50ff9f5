#include "weft/chat/reply_calls.h"

#include <fmt/format.h>

#include "weft/base/function_ref.h"
#include "weft/chat/reply_markers.h"
#include "weft/io/json.h"

namespace weft::reply {
namespace {

// Such templates write 7 and "7" alike, so the tool's schema decides.
std::string typed_value(std::string_view text, JsonTypes types) {
  std::string_view rest = text;
  const std::optional<std::string> literal = take_literal(rest);
  if (!literal || !trim_start(rest).empty()) return dump_json(text);
  const JsonTypes type = type_of(parse_ordered_json(*literal));
  const bool is_text = type == kStrings || ((types & kStrings) != 0 && (types & type) == 0);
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

// The end of a text stands for the marker, once no more is to come.
bool may_be_next(std::string_view text, std::string_view marker, CallParser::Extent extent) {
  const Match found = match(text, marker);
  return found == Match::kWhole ||
         (found == Match::kCutOff && extent != CallParser::Extent::kGrowing);
}

std::string member_text(std::string_view key, std::string_view value) {
  return fmt::format("{}: {}", dump_json(key), value);
}

std::string object_text(const Strings& members) { return '{' + join(members, ", ") + '}'; }

}  // namespace
}  // namespace weft::reply

namespace weft {

CallParser::CallParser(CallSyntax syntax, const OrderedJson& tools, bool has_grammar)
    : syntax_(std::move(syntax)) {
  for (const OrderedJson& tool : tools) {
    const OrderedJson& function = member(tool, "function");
    const OrderedJson& name = member(function, "name");
    if (!name.is_string()) continue;
    ParameterTypes& parameters = tools_[name.get<std::string>()];
    if (syntax_.style != CallSyntax::Style::kParameters) continue;
    reply::SchemaTypes types(member(function, "parameters"));
    const OrderedJson& schema = types.resolved_root();
    for (const auto& item : member(schema, "properties").items())
      parameters.named[item.key()] = types.of(item.value());
    parameters.others = types.of(member(schema, "additionalProperties"));
  }
  find_openings(has_grammar);
}

void CallParser::find_openings(bool has_grammar) {
  if (!syntax_.is_bare()) {
    openings_ = {syntax_.start};
    if (!has_grammar && !reply::first_tag(syntax_.separator).empty())
      openings_.push_back(syntax_.separator);
    return;
  }
  if (syntax_.style != CallSyntax::Style::kJsonCall) {
    for (const auto& [name, parameters] : tools_)
      openings_.push_back(syntax_.start + name + syntax_.after_name[0]);
    return;
  }
  const std::string key = dump_json(syntax_.name_key);
  const std::string typed = syntax_.start + R"({"type": "function")";
  openings_ = {std::string(reply::kPythonTag)};
  if (!has_grammar) {
    openings_.insert(openings_.end(), {syntax_.start + '{' + key, typed});
    return;
  }
  for (const auto& [name, parameters] : tools_) {
    const std::string named = key + ':' + dump_json(name);
    openings_.insert(openings_.end(), {syntax_.start + '{' + named, typed + ',' + named});
  }
}

reply::JsonTypes CallParser::ParameterTypes::of(std::string_view key) const {
  const auto found = named.find(key);
  return found == named.end() ? others : found->second;
}

bool CallParser::may_close(std::string_view piece) const {
  // A string without escapes is known to have ended only by what follows its call.
  if (syntax_.style == CallSyntax::Style::kKeywords && !syntax_.quote.empty()) return true;
  return piece.find(syntax_.close.empty() ? '}' : syntax_.close.back()) != reply::kNowhere;
}

std::optional<ToolCall> CallParser::take_call(std::string_view& text, bool follows_call,
                                              Extent extent) const {
  using reply::take;
  std::string_view rest = text;
  if (!follows_call && syntax_.is_bare()) take(rest, reply::kPythonTag);
  if ((follows_call || !take(rest, syntax_.start)) && !take(rest, syntax_.separator))
    return std::nullopt;
  std::optional<ToolCall> call = syntax_.style == CallSyntax::Style::kJsonCall
                                     ? take_json_call(rest)
                                     : take_named_call(rest, extent);
  if (!call || call->name.empty() || !call->arguments.starts_with('{') ||
      !reply::is_valid_json(call->arguments) || (syntax_.is_bare() && !tools_.contains(call->name)))
    return std::nullopt;
  const reply::Match closed = reply::match(rest, syntax_.close);
  if (closed == reply::Match::kNone ||
      (closed == reply::Match::kCutOff && extent != Extent::kComplete))
    return std::nullopt;
  text = closed == reply::Match::kWhole ? rest : rest.substr(rest.size());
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
  if (call.arguments.empty() && !syntax_.is_bare()) call.arguments = "{}";
  return take(text, "}") ? std::optional(call) : std::nullopt;
}

std::optional<ToolCall> CallParser::take_named_call(std::string_view& text, Extent extent) const {
  std::string_view name = reply::take_word(text);
  // The server gives each call an id of its own. That may be the end of the name's word.
  if (syntax_.after_name.size() > 1) {
    name = name.substr(0, name.rfind(syntax_.after_name[0]));
    if (reply::take(text, syntax_.after_name[0])) reply::take_word(text);
  }
  if (!reply::take(text, syntax_.after_name.back())) return std::nullopt;
  std::optional<std::string> arguments =
      syntax_.style == CallSyntax::Style::kObject     ? reply::take_literal(text, syntax_.quote)
      : syntax_.style == CallSyntax::Style::kKeywords ? take_keywords(text, extent)
                                                      : take_parameters(text, name, extent);
  if (!arguments) return std::nullopt;
  return ToolCall{std::string(name), std::move(*arguments)};
}

std::optional<std::string> CallParser::take_keywords(std::string_view& text, Extent extent) const {
  using reply::take;
  // A string without escapes ends at a quote that the next keyword or the call's end follows.
  const auto may_follow = [&](std::string_view rest) {
    if (take(rest, ",")) return !reply::take_word(rest).empty() && take(rest, "=");
    return take(rest, ")") && (reply::may_be_next(rest, syntax_.separator, extent) ||
                               reply::may_be_next(rest, syntax_.finish.substr(0, 1), extent));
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
                                                       std::string_view tool, Extent extent) const {
  const auto known = tools_.find(tool);
  Strings members;
  while (reply::take(text, syntax_.key_start)) {
    const std::string_view key = text.substr(0, text.find(trim(syntax_.value_start)[0]));
    text.remove_prefix(key.size());
    const bool tells_strings = !syntax_.string_start.empty();
    const bool is_string = tells_strings && reply::take(text, syntax_.string_start);
    if (!is_string && !reply::take(text, syntax_.value_start)) return std::nullopt;
    reply::JsonTypes types = is_string ? reply::kStrings : reply::kAllTypes;
    if (!tells_strings && known != tools_.end()) types = known->second.of(trim(key));
    const std::optional<std::string> value = take_parameter_value(text, types, extent);
    if (!value) return std::nullopt;
    members.push_back(reply::member_text(trim(key), *value));
  }
  if (syntax_.close.empty() && extent == Extent::kGrowing) return std::nullopt;
  return reply::object_text(members);
}

// A string within a list or an object may hold the markers that would end any other value.
std::optional<std::string> CallParser::take_parameter_value(std::string_view& text,
                                                            reply::JsonTypes types,
                                                            Extent extent) const {
  if (((types & reply::kArrays) != 0 && reply::is_next(text, "[")) ||
      ((types & reply::kObjects) != 0 && reply::is_next(text, "{"))) {
    std::string_view rest = text;
    std::optional<std::string> literal = reply::take_literal(rest);
    if (literal && reply::take(rest, syntax_.value_end)) {
      text = rest;
      return literal;
    }
    if (extent == Extent::kGrowing) return std::nullopt;
  }
  const std::optional<std::string_view> value = take_parameter_text(text, extent);
  if (!value) return std::nullopt;
  return reply::typed_value(*value, types);
}

// Only the template's own white space is dropped, since a value's may be an indent.
std::optional<std::string_view> CallParser::take_parameter_text(std::string_view& text,
                                                                Extent extent) const {
  constexpr std::string_view kCdataStart = "<![CDATA[";
  const std::string_view start = syntax_.value_start;
  const std::string_view end = reply::trim_start(syntax_.value_end);
  const std::string_view leading = start.substr(reply::trim_end(start).size());
  const std::string trailing = syntax_.value_end.substr(0, syntax_.value_end.size() - end.size());
  const auto may_follow = [&](std::string_view rest) {
    return reply::may_be_next(rest, syntax_.key_start, extent) ||
           reply::may_be_next(rest, syntax_.close, extent);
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
