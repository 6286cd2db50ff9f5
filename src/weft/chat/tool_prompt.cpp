#include "weft/chat/tool_prompt.h"

#include <algorithm>
#include <map>
#include <utility>

#include "weft/base/error.h"
#include "weft/chat/reply_markers.h"
#include "weft/chat/reply_probes.h"
#include "weft/chat/schema_types.h"
#include "weft/jinja/from_json.h"
#include "weft/jinja/printing.h"

namespace weft {
namespace {

constexpr const char* kCallOpening = "<tool_call>";
constexpr const char* kCallClosing = "</tool_call>";

bool prompt_has(const ChatTemplate& chat_template, const OrderedJson& messages,
                const OrderedJson& variables, std::string_view text) {
  try {
    return chat_template.prompt({messages, variables}).find(text) != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

OrderedJson message_from(const char* role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

std::string spaced_json(const OrderedJson& value) {
  jinja::renew_budget();
  return jinja::to_json(jinja::value_of_json(value));
}

std::string paragraphs(const std::string& first, const std::string& second, const char* gap) {
  return first.empty() || second.empty() ? first + second : first + gap + second;
}

std::string call_as_text(const OrderedJson& function) {
  const OrderedJson& given = function["arguments"];
  const OrderedJson call = {
      {"name", function["name"]},
      {"arguments", given.is_string() ? parse_ordered_json(given.get<std::string>()) : given}};
  return fmt::format("{}\n{}\n{}", kCallOpening, spaced_json(call), kCallClosing);
}

// Empty unless the arguments are JSON.
std::string example_in(const CallSyntax& syntax) {
  if (syntax.style == CallSyntax::Style::kJsonCall) {
    return fmt::format(R"({}{{"{}": "tool_name", "{}": {{"parameter": "value"}}}}{}{})",
                       syntax.start, syntax.name_key, syntax.arguments_key, syntax.close,
                       syntax.finish);
  }
  if (syntax.style != CallSyntax::Style::kObject || !syntax.quote.empty()) return "";
  return fmt::format(R"({}tool_name{}{{"parameter": "value"}}{}{})", syntax.start,
                     join(syntax.after_name, "0"), syntax.close, syntax.finish);
}

// Results become the user's words, in one message, since many templates need the roles to take
// turns.
OrderedJson with_calls_as_text(const OrderedJson& messages) {
  OrderedJson written = OrderedJson::array();
  bool follows_result = false;
  for (OrderedJson message : messages) {
    std::string text = message["content"];
    for (const OrderedJson& call : member(message, "tool_calls"))
      text = paragraphs(text, call_as_text(call["function"]), "\n");
    const bool is_result = message["role"] == "tool";
    if (is_result)
      message = message_from("user", fmt::format("<tool_response>\n{}\n</tool_response>", text));
    else
      message["content"] = text;
    message.erase("tool_calls");
    message.erase(kHasNoContent);
    if (follows_result && message["role"] == "user") {
      written.back()["content"].get_ref<std::string&>() +=
          '\n' + message["content"].get<std::string>();
    } else {
      written.push_back(std::move(message));
    }
    follows_result = is_result;
  }
  return written;
}

// As the calls are, since most templates write no ids.
void order_results(OrderedJson& messages) {
  auto& list = messages.get_ref<OrderedJson::array_t&>();
  for (auto answer = list.begin(); answer != list.end(); ++answer) {
    std::map<OrderedJson, size_t> places;
    for (const OrderedJson& call : member(*answer, "tool_calls"))
      places.emplace(member(call, "id"), places.size());
    if (places.size() < 2 || places.size() < (*answer)["tool_calls"].size()) continue;
    const auto id_of = [](const OrderedJson& result) { return member(result, "tool_call_id"); };
    const auto end = std::find_if(answer + 1, list.end(), [&](const OrderedJson& message) {
      return message["role"] != "tool" || !places.contains(id_of(message));
    });
    std::stable_sort(answer + 1, end, [&](const OrderedJson& a, const OrderedJson& b) {
      return places.at(id_of(a)) < places.at(id_of(b));
    });
  }
}

// Each call gets an answer of its own, which its result follows.
OrderedJson with_single_calls(const OrderedJson& messages) {
  OrderedJson single = OrderedJson::array();
  for (size_t next = 0; next < messages.size();) {
    OrderedJson message = messages[next++];
    const OrderedJson calls = member(message, "tool_calls");
    if (calls.empty()) single.push_back(message);
    for (const OrderedJson& call : calls) {
      message["tool_calls"] = OrderedJson::array({call});
      single.push_back(std::exchange(message, message_from("assistant", "")));
      if (next < messages.size() && messages[next]["role"] == "tool")
        single.push_back(messages[next++]);
    }
  }
  return single;
}

// OpenAI's API lets a client leave these out, and many templates fail without them.
void complete_tool(OrderedJson& tool) {
  if (!member(tool, "function").is_object()) return;
  OrderedJson& function = tool["function"];
  function.emplace("description", "");
  OrderedJson& parameters = *function.emplace("parameters", OrderedJson::object()).first;
  if (!parameters.is_object()) return;
  parameters.emplace("type", "object");
  for (OrderedJson& property : *parameters.emplace("properties", OrderedJson::object()).first) {
    if (property.is_object()) property.emplace("description", "");
  }
}

}  // namespace

ToolPrompt::ToolPrompt(const ChatTemplate& chat_template, ReplyFormat& format)
    : own_calls_(format.calls) {
  constexpr std::string_view kOrder = "ProbeOrder";
  const OrderedJson question = message_from("user", "What is it?");
  const OrderedJson instructed = {message_from("system", kOrder), question};
  takes_system_ = prompt_has(chat_template, instructed, OrderedJson::object(), kOrder);
  lists_tools_ =
      prompt_has(chat_template, takes_system_ ? instructed : OrderedJson::array({question}),
                 {{"tools", reply::probe_tools()}}, reply::kFirstTool);
  if (format.calls || format.channels) return;
  format.calls = {.style = CallSyntax::Style::kJsonCall,
                  .start = kCallOpening,
                  .close = kCallClosing,
                  .separator = kCallOpening,
                  .takes_several = true,
                  .name_key = "name",
                  .arguments_key = "arguments"};
}

std::string ToolPrompt::render(Conversation conversation,
                               FunctionRef<std::string(const Conversation&)> write) const {
  order_results(conversation.messages);
  describe_tools(conversation);
  try {
    return write(conversation);
  } catch (const Error&) {
    if (!simplify(conversation)) throw;
  }
  return write(conversation);
}

std::string ToolPrompt::instructions(const OrderedJson& tools) const {
  std::string text = "You may call these tools:\n<tools>\n";
  for (const OrderedJson& tool : tools) text += spaced_json(tool) + '\n';
  text += "</tools>";
  const std::string example =
      own_calls_ ? example_in(*own_calls_)
                 : call_as_text({{"name", "tool_name"}, {"arguments", {{"parameter", "value"}}}});
  return example.empty() ? text : text + "\n\nWrite each call in this form:\n" + example;
}

void ToolPrompt::describe_tools(Conversation& conversation) const {
  if (lists_tools_ || !conversation.variables.contains("tools")) return;
  const std::string text = instructions(conversation.variables["tools"]);
  conversation.variables.erase("tools");
  OrderedJson& messages = conversation.messages;
  if (starts_with_instructions(messages)) {
    messages[0]["content"] = paragraphs(messages[0]["content"], text, "\n\n");
  } else if (!takes_system_ && !messages.empty() && messages[0]["role"] == "user") {
    messages[0]["content"] = paragraphs(text, messages[0]["content"], "\n\n");
  } else {
    messages.insert(messages.begin(), message_from(takes_system_ ? "system" : "user", text));
  }
}

bool ToolPrompt::simplify(Conversation& conversation) const {
  const Conversation given = conversation;
  OrderedJson& messages = conversation.messages;
  if (std::ranges::any_of(messages,
                          [](const OrderedJson& one) { return one.contains("tool_calls"); })) {
    if (!own_calls_) {
      messages = with_calls_as_text(messages);
    } else if (!own_calls_->takes_several) {
      messages = with_single_calls(messages);
    }
  }
  if (conversation.variables.contains("tools")) {
    for (OrderedJson& tool : conversation.variables["tools"]) complete_tool(tool);
  }
  return messages != given.messages || conversation.variables != given.variables;
}

}  // namespace weft
