#pragma once

#include "weft/base/function_ref.h"
#include "weft/base/text.h"
#include "weft/chat/rendering.h"

namespace weft {

// How a template writes conversations, as it shows on a few short ones. Nothing is known of any
// template beforehand.
struct TemplateTraits {
  // An answer with reasoning is `header`, `before`, the reasoning, `after`, and then as one
  // without.
  struct ReasoningBlock {
    std::string header;
    std::string before;
    std::string after;
  };

  // `variables` are the conversation's, with any value as `tools` if it has tools. `is_token` says
  // whether a tag is one token.
  static TemplateTraits of(const TemplateProgram& program, const jinja::Dict& special_tokens,
                           const OrderedJson& variables,
                           FunctionRef<bool(std::string_view tag)> is_token);

  MessageForm form;

  // What it writes at least where a conversation ends. It may leave these out of the history.
  bool writes_system = false;
  bool writes_calls = false;
  bool writes_words_beside_calls = false;
  bool writes_reasoning = false;

  std::optional<ReasoningBlock> reasoning_block;
  // The last answer has that block even if it is empty, and earlier ones have none.
  bool always_reasons = false;

  // How much of an answer's turn the generation prompt writes, if the samples show that.
  std::optional<std::string> opening;
  std::optional<std::string> opening_after_result;
  std::string epilogue;         // What follows the last turn.
  bool always_prompts = false;  // That is the generation prompt.

  // The last turn has no end, since that is written with the next, or is the tag that starts it.
  bool leaves_turns_open = false;
  bool needs_eos = false;  // No token ends any answer, so a model would not learn to stop.
  std::string answer_closer;
  std::string call_closer;
  Strings end_tags;  // Those, and any others that end an answer and never stand within one.
};

// Throws if the template left out a part of the conversation. It may leave out of the history what
// it writes at the end, and out of a prompt whatever the model said beside its answers and calls.
// `first_scored` is as it was rendered with.
void refuse_omissions(const Renderer& renderer, const TemplateTraits& traits,
                      const Conversation& conversation, const Rendering& rendering,
                      bool add_generation_prompt, size_t first_scored);

}  // namespace weft
