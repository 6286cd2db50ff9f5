#pragma once

#include "weft/base/function_ref.h"
#include "weft/chat/conversation.h"

namespace weft {

// A prompt that stops inside the last message, as with Transformers' continue_final_message.
struct Continuation {
  std::string prompt;
  std::string begun;  // What that message already says.
};

// It goes on with the message's reasoning, or else its content. `render` adds no generation prompt.
// Throws if the template does not write that text.
Continuation continuation_of(Conversation conversation, bool of_reasoning,
                             FunctionRef<std::string(Conversation&&)> render);

}  // namespace weft
