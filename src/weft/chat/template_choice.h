#pragma once

#include <optional>

#include "weft/base/error.h"
#include "weft/base/setting.h"
#include "weft/chat/chat_template.h"

namespace weft {

// A fault of the job, and not of the row that shows it.
class MissingChatTemplate : public Error {
 public:
  using Error::Error;
};

struct ChatOptions {
  Setting<std::string> text;  // A template, in place of the tokenizer's.
  Setting<std::string> path;  // Or a file that holds one.
  std::string fallback;       // A template for a tokenizer that has none.
};

// The template that the user gave; empty if there is none.
std::string given_chat_template(const ChatOptions& options);

// That, or else the tokenizer's, or else the fallback.
std::optional<ChatTemplate> find_chat_template(const ChatOptions& options,
                                               const Tokenizer& tokenizer);
// Throws if there is none.
ChatTemplate required_chat_template(const ChatOptions& options, const Tokenizer& tokenizer);

}  // namespace weft
