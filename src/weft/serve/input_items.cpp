#include "weft/serve/input_items.h"

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/chat/conversation.h"

namespace weft {
namespace {

// Empty if it is absent.
std::string string_in(const OrderedJson& object, const char* name) {
  const auto found = object.find(name);
  if (found == object.end() || found->is_null()) return "";
  if (!found->is_string()) fail("its {} must be a string", name);
  return *found;
}

OrderedJson text_part(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

OrderedJson chat_parts_of(OrderedJson content) {
  if (content.is_string()) return OrderedJson::array({text_part(content)});
  if (!content.is_array()) fail("its content must be a string, or a list of parts");
  for (OrderedJson& part : content) {
    const std::string type = string_in(part, "type");
    if (type == "input_image") {
      part = {{"type", "image_url"}, {"image_url", std::move(part["image_url"])}};
    } else if (type == "input_text" || type == "output_text" || type == "text" ||
               type == "refusal") {
      const char* field = type == "refusal" ? "refusal" : "text";
      if (!part[field].is_string()) fail("a part of the type {} has no {}", type, field);
      part = text_part(part[field]);
    } else {
      fail(
          "a part of the type '{}' is not supported; there are input_text, output_text and "
          "input_image",
          excerpt(type));
    }
  }
  return content;
}

std::string reasoning_in(OrderedJson& item) {
  std::string text;
  for (const char* field : {"content", "summary"}) {
    if (!item[field].is_null() && !item[field].is_array())
      fail("its {} must be a list of parts", field);
    for (const OrderedJson& part : item[field])
      text += (text.empty() ? "" : "\n") + string_in(part, "text");
    if (!text.empty()) return text;
  }
  if (!string_in(item, "encrypted_content").empty())
    fail("it has only encrypted_content, which no other server can read; leave it out");
  return text;
}

// One answer is several items: its reasoning, its message and its calls. This gives the answer that
// the last items began, unless that already has one of `fields`.
OrderedJson& answer_without(OrderedJson& messages, std::initializer_list<const char*> fields) {
  bool goes_on = !messages.empty() && messages.back()["role"] == "assistant";
  for (const char* field : fields) goes_on = goes_on && !messages.back().contains(field);
  if (!goes_on) messages.push_back({{"role", "assistant"}});
  return messages.back();
}

// Gives the field of an answer that the item wrote, if one that is cut off can be continued.
OrderedJson add_item(OrderedJson item, OrderedJson& messages) {
  if (!item.is_object()) fail(R"(it must be an object, like {{"role": "user", "content": "..."}})");
  const std::string type = string_in(item, "type");
  if (type == "reasoning") {
    answer_without(messages, {"reasoning_content", "content", "tool_calls"})["reasoning_content"] =
        reasoning_in(item);
    return "reasoning_content";
  }
  if (type == "function_call") {
    const OrderedJson function = {{"name", string_in(item, "name")},
                                  {"arguments", string_in(item, "arguments")}};
    answer_without(messages, {})["tool_calls"].push_back(
        {{"id", string_in(item, "call_id")}, {"type", "function"}, {"function", function}});
  } else if (type == "function_call_output") {
    messages.push_back({{"role", "tool"},
                        {"tool_call_id", string_in(item, "call_id")},
                        {"content", chat_parts_of(std::move(item["output"]))}});
  } else if (type == "item_reference" ||
             (type.empty() && item.size() == 1 && item.contains("id"))) {
    fail("an item_reference needs stored items, and the server keeps none; send the item itself");
  } else if (!type.empty() && type != "message") {
    fail(
        "the type '{}' is not supported; there are message, reasoning, function_call and "
        "function_call_output",
        excerpt(type));
  } else if (item.contains("tool_calls") || item["role"] == "tool") {
    fail("a call and its result are items of the types function_call and function_call_output");
  } else if (item["role"] == "assistant") {
    answer_without(messages, {"content"})["content"] = chat_parts_of(std::move(item["content"]));
    return "content";
  } else {
    messages.push_back({{"role", string_in(item, "role")},
                        {"content", chat_parts_of(std::move(item["content"]))}});
  }
  return nullptr;
}

}  // namespace

ChatInput chat_input_of(const std::string& instructions, OrderedJson input) {
  if (input.is_string())
    input = OrderedJson::array({{{"role", "user"}, {"content", std::move(input)}}});
  if (!input.is_array() || input.empty())
    fail("it must be a string, or a list of at least one item");
  ChatInput chat;
  for (size_t i = 0; i < input.size(); ++i) {
    with_context(
        [&] {
          const std::string status = string_in(input[i], "status");
          chat.unfinished = add_item(std::move(input[i]), chat.messages);
          if (status != "incomplete" && status != "in_progress") chat.unfinished = nullptr;
        },
        "item {}", i + 1);
  }
  if (instructions.empty()) return chat;
  // Many templates take only one system message.
  if (!starts_with_instructions(chat.messages)) {
    chat.messages.insert(chat.messages.begin(),
                         OrderedJson{{"role", "system"}, {"content", OrderedJson::array()}});
  }
  OrderedJson& parts = chat.messages[0]["content"];
  parts.insert(parts.begin(), text_part(instructions));
  return chat;
}

}  // namespace weft
