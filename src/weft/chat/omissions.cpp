#include "weft/chat/traits.h"

#include <algorithm>
#include <set>

#include "weft/base/error.h"

namespace weft {
namespace {

constexpr const char* kOtherTemplate = "or give a template that writes it with chat_template_path";

bool is_instruction(const OrderedJson& message) {
  return message["role"] == "system" || message["role"] == "developer";
}

bool may_be_left_out(const ConversationPart& part, const TemplateTraits& traits,
                     const OrderedJson& messages, size_t first_scored) {
  const bool is_history = part.message + 1 < messages.size();
  const bool is_scored = is_target(messages, part.message, first_scored);
  switch (part.kind) {
    case ConversationPart::kRole:
      return true;
    case ConversationPart::kTools:  // DeepSeek's models are told of them in the system message.
      return traits.writes_calls;
    case ConversationPart::kReasoning:
      return !is_scored || (is_history && traits.writes_reasoning);
    case ConversationPart::kInlineReasoning:
      return !is_scored || is_history;
    case ConversationPart::kContent:
      if (messages[part.message].contains("tool_calls"))
        return !is_scored || (is_history && traits.writes_words_beside_calls);
      return part.message == 0 && traits.writes_system && is_instruction(messages[0]) &&
             std::ranges::count_if(messages, is_instruction) == 1;
    default:
      return false;
  }
}

Conversation with_other(Conversation conversation, const ConversationPart& part,
                        const ReasoningTags& tags) {
  OrderedJson& message = conversation.messages[part.message];
  const auto lengthen = [](OrderedJson& text) { text.get_ref<std::string&>() += 'x'; };
  if (part.kind == ConversationPart::kTools) {
    conversation.variables.erase("tools");
  } else if (part.kind == ConversationPart::kCall) {
    lengthen(message["tool_calls"][part.call]["function"]["name"]);
  } else if (part.kind == ConversationPart::kArguments) {
    message["tool_calls"][part.call]["function"]["arguments"] = OrderedJson::object();
  } else if (part.kind == ConversationPart::kInlineReasoning) {
    auto& content = message["content"].get_ref<std::string&>();
    content.insert(content.find(tags.close), "x");
  } else {
    lengthen(message[part.kind == ConversationPart::kContent ? "content" : "reasoning_content"]);
  }
  return conversation;
}

std::string omission_of(const ConversationPart& part, const OrderedJson& message) {
  const size_t number = part.message + 1;
  switch (part.kind) {
    case ConversationPart::kTools:
      return "the tools; remove them and describe them in the system message, or give a template "
             "that writes them with chat_template_path";
    case ConversationPart::kCall:
    case ConversationPart::kArguments:
      if (part.call > 0)
        return fmt::format("tool call {} of message {}; give each call a message of its own, {}",
                           part.call + 1, number, kOtherTemplate);
      return fmt::format("the tool call of message {}; write the call as the message's content, {}",
                         number, kOtherTemplate);
    case ConversationPart::kContent:
      if (message.contains("tool_calls"))
        return fmt::format("the content beside the tool calls of message {}; remove it, {}", number,
                           kOtherTemplate);
      return fmt::format("message {}, whose role is {}; move its text into a user's message, {}",
                         number, message["role"].get<std::string>(), kOtherTemplate);
    default:
      return fmt::format(
          "the reasoning of message {}; turn the template's thinking on in chat_template_kwargs, "
          "or write the reasoning into the content, {}",
          number, kOtherTemplate);
  }
}

}  // namespace

void refuse_omissions(const Renderer& renderer, const TemplateTraits& traits,
                      const Conversation& conversation, const Rendering& rendering,
                      bool add_generation_prompt, size_t first_scored) {
  const OrderedJson& messages = conversation.messages;
  // A template that takes a text apart loses its marks. Another text shows whether it reads this
  // one, and that holds for the like in other messages, so that the work stays linear.
  std::set<std::pair<ConversationPart::Kind, OrderedJson>> unmarked;
  const auto text_of = [&](const Conversation& rendered) {
    return renderer(rendered, add_generation_prompt, first_scored).text;
  };
  for (size_t index = 0; index < rendering.parts.size(); ++index) {
    const ConversationPart& part = rendering.parts[index];
    if (!rendering.written[index].empty() ||
        may_be_left_out(part, traits, messages, first_scored) ||
        !unmarked.emplace(part.kind, messages[part.message]["role"]).second)
      continue;
    if (text_of(with_other(conversation, part, traits.form.tags)) == text_of(conversation))
      fail("{} leaves out {}", renderer.program.name, omission_of(part, messages[part.message]));
  }
}

}  // namespace weft
