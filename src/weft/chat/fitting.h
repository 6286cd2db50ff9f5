#pragma once

#include "weft/chat/conversation.h"
#include "weft/chat/tags.h"
#include "weft/jinja/value.h"

namespace weft {

// The form in which a template needs its messages. The default is that of Transformers' guide.
struct MessageForm {
  // kRequired gives an id to each call, and that and the function's name to each result.
  enum class CallIds { kAsGiven, kRequired, kNineCharacters };
  enum class Reasoning { kField, kPart, kInline };

  bool has_developer = false;  // Otherwise that role is `system`.
  bool content_as_parts = false;
  bool null_beside_calls = false;          // For content that is empty, or is no target's.
  bool omits_null_content = false;         // Otherwise that is empty text.
  bool has_one_text_beside_calls = false;  // Content or reasoning.
  bool arguments_as_text = false;
  CallIds call_ids = CallIds::kAsGiven;
  Reasoning reasoning = Reasoning::kField;
  ReasoningTags tags;
  bool hides_tags = false;  // From a template that cuts reasoning even from the last answer.
};

// Something in a conversation that a template may write.
struct ConversationPart {
  enum Kind { kRole, kContent, kReasoning, kInlineReasoning, kCall, kArguments, kTools };

  Kind kind;
  size_t message = 0;
  size_t call = 0;
};

struct FittedConversation {
  jinja::Dict variables;
  // Those that are not blank, in order. Their strings are marked with their places in this list.
  std::vector<ConversationPart> parts;
};

// Answers from the `first_scored`th message on are targets, unless their weight is 0.
bool is_target(const OrderedJson& messages, size_t message, size_t first_scored);

// `variables` are those that the conversation's own go over. Only targets have their reasoning
// moved into their content, or its tags hidden.
FittedConversation fit_conversation(const Conversation& conversation, const MessageForm& form,
                                    jinja::Dict variables, size_t first_scored);

// Undoes hides_tags in what was rendered. No byte moves.
void restore_tags(std::string& text, const ReasoningTags& tags);

}  // namespace weft
