#pragma once

#include "weft/chat/tool_use.h"
#include "weft/serve/fields.h"
#include "weft/serve/served_model.h"

namespace weft {

// The fields of a chat that make its prompt.
struct ChatPrompt {
  // Where the text stops.
  enum class End { kAfterMessages, kAtAnswer, kInContent, kInReasoning };

  bool continues() const { return end == End::kInContent || end == End::kInReasoning; }

  Conversation conversation;
  Strings images;
  End end;
};

ChatPrompt parse_chat_prompt(Fields& fields, const ServedModel& served, const ToolUse& use);

// As ChatModel::ask(). `check` sees the text before it is tokenized, and throws if it is too long.
ReplySplitter ask_chat(ChatPrompt prompt, const ServedModel& served, Request& request,
                       FunctionRef<void(std::string_view)> check);

}  // namespace weft
