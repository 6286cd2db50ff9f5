#include "weft/serve/chat_prompt.h"

#include <mutex>

#include "weft/chat/continuation.h"

namespace weft {
namespace {

// The server fetches nothing, and reads no file, for a client.
std::string image_of_part(const OrderedJson& part, const ServedModel& served) {
  if (!served.model.markers)
    fail(
        "only content of the type text is supported; images need a server with "
        "use_multimodal=true");
  const OrderedJson* url = &part;
  for (const char* key : {"image_url", "url"}) {
    if (url->contains(key)) url = &url->at(key);
  }
  if (!url->is_string() || !is_data_url(url->get_ref<const std::string&>()))
    fail("an image_url must be a data URL, like data:image/png;base64,...");
  return read_image(url->get_ref<const std::string&>());
}

Conversation parse_conversation(Fields& fields, const ServedModel& served, const ToolUse& use,
                                Strings& images) {
  ConversationSource source = {.messages = fields.take_ordered("messages"),
                               .tools = use.tools,
                               .variables = fields.take_ordered("chat_template_kwargs")};
  if (!source.variables.is_null() && !source.variables.is_object())
    Fields::refuse("chat_template_kwargs", "it must be an object");
  if (!source.messages.is_array() || source.messages.empty())
    Fields::refuse("messages", "it must be a list of at least one message");
  if (OrderedJson effort = fields.take_ordered("reasoning_effort"); !effort.is_null())
    source.variables["reasoning_effort"] = std::move(effort);
  const auto take_image = [&](const OrderedJson& part) {
    images.push_back(image_of_part(part, served));
    return served.model.markers.value().mark();
  };
  try {
    return Conversation::from(
        source, {.image = take_image, .separator = "\n", .takes_empty_answers = true});
  } catch (const Error& error) {
    Fields::refuse("messages", error.what());
  }
}

ChatPrompt::End parse_prompt_end(Fields& fields) {
  using End = ChatPrompt::End;
  constexpr const char* kField = "continue_final_message";
  const Json& given = fields.value(kField);
  if (given.is_null() || given == false)
    return fields.flag("add_generation_prompt", true) ? End::kAtAnswer : End::kAfterMessages;
  if (fields.flag("add_generation_prompt"))
    Fields::refuse(kField, "add_generation_prompt would start a new message; leave that out");
  if (given == true || given == "content") return End::kInContent;
  if (given != "reasoning_content" && given != "reasoning" && given != "thinking")
    Fields::refuse(kField, R"(it must be true, false or "reasoning_content")");
  return End::kInReasoning;
}

Continuation rendered_prompt(ChatPrompt& prompt, const ChatModel& chat) {
  const auto render = [&](Conversation whole) {
    return chat.render(std::move(whole), prompt.end == ChatPrompt::End::kAtAnswer);
  };
  if (!prompt.continues()) return {.prompt = render(std::move(prompt.conversation))};
  try {
    return continuation_of(std::move(prompt.conversation),
                           prompt.end == ChatPrompt::End::kInReasoning, render);
  } catch (const Error& error) {
    Fields::refuse("continue_final_message", error.what());
  }
}

}  // namespace

ChatPrompt parse_chat_prompt(Fields& fields, const ServedModel& served, const ToolUse& use) {
  fields.require_usual("add_special_tokens", false, "the chat template writes those itself");
  ChatPrompt prompt = {.end = parse_prompt_end(fields)};
  prompt.conversation = parse_conversation(fields, served, use, prompt.images);
  return prompt;
}

ReplySplitter ask_chat(ChatPrompt prompt, const ServedModel& served, Request& request,
                       FunctionRef<void(std::string_view)> check) {
  if (!served.chat) throw ApiError(400, served.chat_obstacle);
  Continuation text = rendered_prompt(prompt, *served.chat);
  check(text.prompt);
  // A small file can be a large picture, so requests decode theirs one at a time.
  static std::mutex decoding;
  const auto lock =
      prompt.images.empty() ? std::unique_lock<std::mutex>() : std::unique_lock(decoding);
  ReplySplitter splitter = served.chat->ask(request, std::move(text.prompt), prompt.images);
  if (prompt.continues()) splitter.resume(text.begun, prompt.end == ChatPrompt::End::kInReasoning);
  request.starts_text = text.begun.empty();
  return splitter;
}

}  // namespace weft
