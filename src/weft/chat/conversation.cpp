#include "weft/chat/conversation.h"

#include <algorithm>
#include <initializer_list>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/jinja/from_json.h"
#include "weft/jinja/printing.h"

namespace weft {
namespace {

using FieldNames = std::initializer_list<std::string_view>;

bool is_among(std::string_view name, FieldNames names) {
  return std::ranges::find(names, name) != names.end();
}

// The first of these that the object has, in any letter case; or null.
const OrderedJson& member_of(const OrderedJson& object, FieldNames names) {
  static const OrderedJson kNull;
  if (!object.is_object()) return kNull;
  for (const std::string_view name : names) {
    for (const auto& [key, value] : object.get_ref<const OrderedJson::object_t&>()) {
      if (key.size() == name.size() && !value.is_null() && to_lower(key) == name) return value;
    }
  }
  return kNull;
}

const std::string& string_of(const OrderedJson& value) {
  return value.get_ref<const std::string&>();
}

bool holds_nothing(const OrderedJson& value) {
  return value.is_string() ? trim(string_of(value)).empty() : value.empty();
}

// Tables often hold a list or an object as its JSON.
OrderedJson parsed_if_text(const OrderedJson& value, std::string_view what) {
  return with_context(
      [&] { return value.is_string() ? parse_ordered_json(string_of(value)) : value; }, "{}", what);
}

// As templates write it with tojson.
std::string json_text(const OrderedJson& value) {
  jinja::renew_budget();
  return jinja::to_json(jinja::value_of_json(value));
}

constexpr const char* kCallRole = "function_call";

std::string canonical_role(const OrderedJson& given) {
  if (!given.is_string())
    fail(R"(it has no role; write it like {{"role": "user", "content": "..."}})");
  std::string role = to_lower(trim(string_of(given)));
  if (is_among(role, {"system", "developer", "user", "assistant", "tool"})) return role;
  if (role == "human" || role == "prompter") return "user";
  if (is_among(role, {"gpt", "model"})) return "assistant";
  if (is_among(role, {kCallRole, "tool_call"})) return kCallRole;
  if (is_among(role, {"function", "function_response", "ipython", "observation", "tool_response"}))
    return "tool";
  fail("its role is '{}', and not system, developer, user, assistant or tool", excerpt(role));
}

OrderedJson canonical_call(const OrderedJson& given) {
  const OrderedJson& wrapped = member_of(given, {"function"});
  const OrderedJson& function = wrapped.is_null() ? given : wrapped;
  const OrderedJson& name = member_of(function, {"name"});
  if (!name.is_string() || holds_nothing(name))
    fail(
        R"(a tool call has no name; write it like {{"function": {{"name": ..., "arguments": ...}}}})");
  OrderedJson arguments = member_of(function, {"arguments", "parameters", "args"});
  if (holds_nothing(arguments)) arguments = OrderedJson::object();
  const std::string what = fmt::format("the arguments of '{}'", excerpt(string_of(name)));
  if (!parsed_if_text(arguments, what).is_object()) fail("{} must be a JSON object", what);
  OrderedJson call = OrderedJson::object();
  if (const OrderedJson& id = member_of(given, {"id"}); !holds_nothing(id))
    call["id"] = id.is_string() ? id : OrderedJson(json_text(id));
  call["type"] = "function";
  call["function"] = {{"name", name}, {"arguments", std::move(arguments)}};
  return call;
}

class MessageReader {
 public:
  explicit MessageReader(const PartReading& parts) : parts_(parts) {}

  OrderedJson read(const OrderedJson& given) {
    role_ = canonical_role(member_of(given, {"role", "from"}));
    for (const std::string_view name :
         {"reasoning_content", "reasoningcontent", "thinking", "reasoning"})
      add_reasoning(member_of(given, {name}));
    add_calls(member_of(given, {"tool_calls", "toolcalls"}));
    add_calls(member_of(given, {kCallRole}));
    const OrderedJson& content = member_of(given, {"content", "value"});
    const OrderedJson& refusal = member_of(given, {"refusal"});
    const bool is_call = role_ == kCallRole;
    if (is_call) {
      role_ = "assistant";
      add_written_calls(content);
    } else if (!content.is_null() || refusal.is_null()) {
      add_content(content);
    }
    if (refusal.is_string() && !holds_nothing(refusal)) add_text(string_of(refusal));
    if (role_ != "assistant" && (!calls_.empty() || !reasoning_.empty()))
      fail("only the assistant's messages may have reasoning or tool calls");

    OrderedJson message = OrderedJson::object();
    message["role"] = role_;
    message["content"] = std::move(text_);
    if (!reasoning_.empty()) message["reasoning_content"] = std::move(reasoning_);
    if (!calls_.empty() && (content.is_null() || is_call || given.contains(kHasNoContent)))
      message[kHasNoContent] = true;
    if (!calls_.empty()) message["tool_calls"] = std::move(calls_);
    if (is_context_only(given)) message["weight"] = 0;
    keep_other_fields(given, message);
    return message;
  }

 private:
  static bool is_context_only(const OrderedJson& given) {
    bool is_context = false;
    for (const std::string_view name : {"weight", "train", "training", "loss"}) {
      const OrderedJson& value = member_of(given, {name});
      if (value.is_null() || value == 1 || value == true) continue;
      if (value != 0 && value != false)
        fail("its {} is {}; it must be 0 or 1, or false or true", name, excerpt(json_text(value)));
      is_context = true;
    }
    return is_context;
  }

  static void keep_other_fields(const OrderedJson& given, OrderedJson& message) {
    for (const auto& [key, value] : given.get_ref<const OrderedJson::object_t&>()) {
      const std::string name = to_lower(key);
      if (is_among(name, {"audio", "train_detail", "train_details"}) && !holds_nothing(value))
        fail("its field '{}' is not supported; remove it", key);
      if (!value.is_null() &&
          !is_among(name, {"role", "from", "content", "value", "refusal", "reasoning_content",
                           "thinking", "reasoningcontent", "reasoning", "tool_calls", "toolcalls",
                           kCallRole, "weight", "train", "training", "loss"}))
        message[key] = value;
    }
  }

  // Servers send the same reasoning under several names.
  void add_reasoning(const OrderedJson& given) {
    if (holds_nothing(given) || given == reasoning_) return;
    if (!given.is_string()) fail("its reasoning is {}, and not text", given.type_name());
    if (!reasoning_.empty()) fail("it has two different texts as its reasoning; keep one");
    reasoning_ = string_of(given);
  }

  void add_calls(const OrderedJson& given) {
    if (holds_nothing(given)) return;
    const OrderedJson calls = parsed_if_text(given, "its tool calls");
    if (calls.is_null()) return;
    if (!calls.is_array()) return calls_.push_back(canonical_call(calls));
    for (const OrderedJson& call : calls) calls_.push_back(canonical_call(call));
  }

  // ShareGPT's form: the calls' JSON, which may follow a block of reasoning.
  void add_written_calls(const OrderedJson& content) {
    constexpr std::string_view kStart = "<think>";
    constexpr std::string_view kEnd = "</think>";
    const std::string_view text = content.is_string() ? trim(string_of(content)) : "";
    if (const size_t end = text.find(kEnd); text.starts_with(kStart) && end != text.npos) {
      add_reasoning(trim(text.substr(kStart.size(), end - kStart.size())));
      add_calls(text.substr(end + kEnd.size()));
    } else {
      add_calls(content);
    }
    if (calls_.empty())
      fail(R"(it holds no call; write one like {{"name": ..., "arguments": ...}})");
  }

  static bool is_part(const OrderedJson& part) {
    const OrderedJson& type = member_of(part, {"type"});
    return type == "text" || type == "image" || type == "image_url";
  }

  void add_content(const OrderedJson& content) {
    if (content.is_string()) return add_text(string_of(content));
    if (content.is_null() && role_ == "assistant" &&
        (parts_.takes_empty_answers || !calls_.empty() || !reasoning_.empty()))
      return;
    // A tool's result may be any JSON.
    if (role_ == "tool" && !content.is_null() &&
        !(content.is_array() && std::ranges::any_of(content, is_part)))
      return add_text(json_text(content));
    if (!content.is_array()) fail("its content is {}, and not text", content.type_name());
    for (const OrderedJson& part : content) add_part(part);
  }

  void add_part(const OrderedJson& part) {
    const OrderedJson& given_type = member_of(part, {"type"});
    const std::string type = given_type.is_string() ? string_of(given_type) : "text";
    const OrderedJson& text =
        part.is_string() ? part : member_of(part, {type, "text", "value", "content"});
    if (is_among(type, {"image", "image_url", "input_image"})) {
      if (!parts_.image)
        fail("it has an image; set use_multimodal=true, with a model that reads images");
      text_ += parts_.image(part);
      follows_text_ = false;
    } else if (text.is_string() &&
               is_among(type, {"text", "input_text", "output_text", "refusal"})) {
      add_text(string_of(text));
    } else if (text.is_string() && is_among(type, {"thinking", "reasoning"})) {
      if (text != reasoning_) reasoning_ += string_of(text);
    } else {
      fail("each part of its content must be of the type text or image, and hold one");
    }
  }

  void add_text(const std::string& text) {
    if (follows_text_) text_ += parts_.separator;
    text_ += text;
    follows_text_ = true;
  }

  const PartReading& parts_;
  std::string role_;
  std::string text_;
  bool follows_text_ = false;
  std::string reasoning_;
  OrderedJson calls_ = OrderedJson::array();
};

// Some data sets give each of several parallel calls a message of its own.
bool continues_calls(const OrderedJson& given, const OrderedJson& message,
                     const OrderedJson& before) {
  return canonical_role(member_of(given, {"role", "from"})) == kCallRole &&
         before["role"] == "assistant" && !message.contains("reasoning_content") &&
         before.contains("weight") == message.contains("weight");
}

OrderedJson canonical_tools(const OrderedJson& given) {
  OrderedJson tools = parsed_if_text(given, "the tools");
  if (tools.is_object()) tools = OrderedJson::array({std::move(tools)});
  if (!tools.is_array() && !tools.is_null())
    fail("the tools must be a list, and not this {}", tools.type_name());
  for (OrderedJson& tool : tools) {
    tool = parsed_if_text(tool, "a tool");
    if (!tool.is_object()) fail("each tool must be an object, and not this {}", tool.type_name());
    if (tool.contains("function") || !tool.contains("name")) continue;
    if (member_of(tool, {"type"}) == "function") tool.erase("type");
    tool = {{"type", "function"}, {"function", std::move(tool)}};
  }
  return tools;
}

}  // namespace

OrderedJson canonical_messages(const OrderedJson& messages, const PartReading& parts) {
  if (!messages.is_array()) fail("the messages must be a list, and not {}", messages.type_name());
  OrderedJson result = OrderedJson::array();
  for (size_t index = 0; index < messages.size(); ++index) {
    try {
      OrderedJson message = MessageReader(parts).read(messages[index]);
      if (!message.contains("tool_calls") || result.empty() ||
          !continues_calls(messages[index], message, result.back())) {
        result.push_back(std::move(message));
        continue;
      }
      for (OrderedJson& call : message["tool_calls"])
        result.back()["tool_calls"].push_back(std::move(call));
    } catch (const Error& error) {
      fail("message {}: {}", index + 1, error.what());
    }
  }
  return result;
}

bool starts_with_instructions(const OrderedJson& messages) {
  return !messages.empty() &&
         (messages[0]["role"] == "system" || messages[0]["role"] == "developer");
}

Conversation Conversation::from(const ConversationSource& source, const PartReading& parts) {
  Conversation conversation = {.messages = canonical_messages(source.messages, parts)};
  OrderedJson& messages = conversation.messages;
  if (!source.system.empty()) {
    if (!starts_with_instructions(messages)) {
      messages.insert(messages.begin(),
                      OrderedJson{{"role", "system"}, {"content", source.system}});
    } else if (trim(string_of(messages[0]["content"])) != trim(source.system)) {
      fail("it has a system text, and its messages start with another; keep one of them");
    }
  }
  OrderedJson& variables = conversation.variables;
  if (!holds_nothing(source.variables)) {
    variables = parsed_if_text(source.variables, "chat_template_kwargs");
    if (variables.is_null()) variables = OrderedJson::object();
    if (!variables.is_object())
      fail("chat_template_kwargs must be an object, and not this {}", variables.type_name());
  }
  const OrderedJson tools =
      holds_nothing(source.tools) ? variables.value("tools", OrderedJson()) : source.tools;
  variables.erase("tools");
  if (OrderedJson list = holds_nothing(tools) ? OrderedJson() : canonical_tools(tools);
      !list.empty())
    variables["tools"] = std::move(list);
  return conversation;
}

}  // namespace weft
