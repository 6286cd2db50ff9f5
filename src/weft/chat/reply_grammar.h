#pragma once

#include "weft/base/error.h"
#include "weft/chat/reply_format.h"
#include "weft/chat/tool_use.h"
#include "weft/grammar/grammar.h"

namespace weft {

// What one reply must keep to.
struct ReplyRules {
  // Otherwise every reply that the model writes freely will do.
  bool need_grammar(const ReplyFormat& format) const;
  bool leave_content_free() const { return content.empty() && !use.is_required; }

  ToolUse use;
  std::string content;  // The right side of a Lark rule. If it is empty, the content is free.
  ReasoningState reasoning = ReasoningState::kMayOpen;
};

// A tool whose calls cannot be held to its schema.
class ToolError : public Error {
 public:
  using Error::Error;
};

// Of the whole reply: any reasoning, which is free, and then the calls or the content. A call is
// held to its tool's schema if it is required or the tool is strict. The grammar ends before any of
// `stop_tokens`. It may take a while.
std::shared_ptr<const Grammar> reply_grammar(const ReplyFormat& format, const ReplyRules& rules,
                                             const GrammarCompiler& compiler,
                                             const Tokens& stop_tokens);

}  // namespace weft
