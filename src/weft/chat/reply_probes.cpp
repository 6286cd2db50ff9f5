#include "weft/chat/reply_probes.h"

#include "weft/chat/reply_markers.h"
#include "weft/io/json.h"

namespace weft::reply {
namespace {

using Style = CallSyntax::Style;

// The arguments are a string, a number, and a string with a backslash. Their keys are in order,
// since some templates sort them.
constexpr std::string_view kTextKey = "probe_a";
constexpr std::string_view kText = "ProbeText";
constexpr std::string_view kNumberKey = "probe_b";
constexpr int kNumber = 7357;
constexpr std::string_view kLastKey = "probe_c";
constexpr std::string_view kLastText = "\\ProbeLast";
constexpr std::string_view kCallId = "probeid0";  // With a digit, the nine that Mistral's need.

// A call in a rendering, from its name to the end of its arguments.
struct ProbedCall {
  CallSyntax syntax;
  size_t start;
  size_t end;
};

std::optional<std::string_view> between(std::string_view text, std::string_view first,
                                        std::string_view second) {
  const size_t start = text.find(first);
  const size_t end = start == kNowhere ? start : text.find(second, start + first.size());
  if (end == kNowhere) return std::nullopt;
  return text.substr(start + first.size(), end - start - first.size());
}

std::optional<ProbedCall> find_json_call(std::string_view text, std::string_view name) {
  for (size_t at = 0; (at = text.find('{', at)) < text.find(name); ++at) {
    std::string_view rest = text.substr(at);
    const Json object = parse_json_or_null(take_literal(rest).value_or(""));
    CallSyntax syntax = {.style = Style::kJsonCall, .has_id = object.contains("id")};
    for (const auto& item : object.items()) {
      if (item.value() == std::string(name)) {
        syntax.name_key = item.key();
      } else if (dump_json(item.value()).find(kTextKey) != kNowhere) {
        syntax.arguments_key = item.key();
      }
    }
    if (!syntax.name_key.empty() && !syntax.arguments_key.empty())
      return ProbedCall{syntax, at, text.size() - rest.size()};
  }
  return std::nullopt;
}

Strings parts_round_the_id(std::string_view text) {
  // Kimi's id is the call's number.
  if (text.starts_with(":0")) return {":", std::string(text.substr(2))};
  const size_t id = text.find(kCallId);
  if (id == kNowhere) return {std::string(text)};
  return {std::string(text.substr(0, id)),
          std::string(text.substr(std::min(id + kCallId.size() + 1, text.size())))};
}

std::optional<ProbedCall> find_named_call(std::string_view whole, std::string_view name) {
  const size_t start = whole.find(name);
  const std::string_view text = whole.substr(start);
  const auto head = between(text, name, kTextKey);
  const auto before_text = between(text, kTextKey, kText);
  const auto after_text = between(text, kText, kNumberKey);
  const auto before_number = between(text, kNumberKey, std::to_string(kNumber));
  const size_t last = text.find(kLastText);
  if (!head || !before_text || !after_text || !before_number || last == kNowhere)
    return std::nullopt;
  std::string_view rest = text.substr(last + kLastText.size());

  CallSyntax syntax;
  if (const size_t brace = head->rfind('{'); brace != kNowhere) {
    syntax = {.style = Style::kObject, .after_name = parts_round_the_id(head->substr(0, brace))};
    const std::string_view quote = trim(before_text->substr(before_text->find(':') + 1));
    if (quote.size() > 1) syntax.quote = quote;
    rest = text.substr(name.size() + brace);
    if (!take_literal(rest, syntax.quote)) return std::nullopt;
  } else if (std::string_view quote = *before_text; take(quote, "=")) {
    syntax = {.style = Style::kKeywords, .after_name = parts_round_the_id(*head)};
    if (text[last - 1] != '\\') syntax.quote = trim(quote);
    if (trim(quote).empty() || !take(rest, quote)) return std::nullopt;
    take(rest, ",");
  } else {
    const size_t tag = head->rfind('<');
    if (tag == kNowhere || !after_text->ends_with(head->substr(tag))) return std::nullopt;
    syntax = {.style = Style::kParameters,
              .after_name = parts_round_the_id(head->substr(0, tag)),
              .key_start = std::string(head->substr(tag)),
              .value_start = std::string(*before_number),
              .string_start = std::string(before_text == before_number ? "" : *before_text),
              .value_end = std::string(trim_end(after_text->substr(0, after_text->rfind('<'))))};
    if (syntax.value_end.empty() || trim(syntax.value_start).empty() ||
        !take(rest, syntax.value_end))
      return std::nullopt;
  }
  return ProbedCall{syntax, start, whole.size() - rest.size()};
}

std::optional<ProbedCall> find_call(std::string_view text, std::string_view name) {
  if (text.find(name) == kNowhere) return std::nullopt;
  const std::optional<ProbedCall> call = find_json_call(text, name);
  return call ? call : find_named_call(text, name);
}

}  // namespace

OrderedJson probe_tools() {
  OrderedJson properties;
  for (const std::string_view key : {kTextKey, kNumberKey, kLastKey})
    properties[std::string(key)] = {{"type", key == kNumberKey ? "integer" : "string"},
                                    {"description", "A value."}};
  OrderedJson tools;
  for (const std::string_view name : {kFirstTool, kSecondTool}) {
    const OrderedJson parameters = {
        {"type", "object"}, {"properties", properties}, {"required", OrderedJson::array()}};
    tools.push_back(
        {{"type", "function"},
         {"function", {{"name", name}, {"description", "A tool."}, {"parameters", parameters}}}});
  }
  return tools;
}

OrderedJson probe_calls(int count) {
  const OrderedJson arguments = {{kTextKey, kText}, {kNumberKey, kNumber}, {kLastKey, kLastText}};
  OrderedJson calls;
  for (int i = 0; i < count; ++i) {
    calls.push_back(
        {{"id", std::string(kCallId) + std::to_string(i)},
         {"type", "function"},
         {"function", {{"name", i == 0 ? kFirstTool : kSecondTool}, {"arguments", arguments}}}});
  }
  return calls;
}

std::optional<CallSyntax> call_syntax_of(std::string_view one, std::string_view two) {
  const std::optional<ProbedCall> only = find_call(one, kFirstTool);
  if (!only) return std::nullopt;
  CallSyntax syntax = only->syntax;
  syntax.start = trim(one.substr(0, only->start));
  syntax.close = trim(one.substr(only->end));

  const std::optional<ProbedCall> first = find_call(two, kFirstTool);
  if (!first) return syntax;
  two.remove_prefix(first->end);
  const std::optional<ProbedCall> second = find_call(two, kSecondTool);
  if (!second) return syntax;
  const std::string_view gap = trim(two.substr(0, second->start));
  const std::string_view end = trim(two.substr(second->end));
  const size_t shared = shared_start(gap, end);
  syntax.takes_several = true;
  syntax.close = trim(gap.substr(0, shared));
  syntax.separator = trim(gap.substr(shared));
  syntax.finish = trim(end.substr(shared));
  return syntax;
}

}  // namespace weft::reply
