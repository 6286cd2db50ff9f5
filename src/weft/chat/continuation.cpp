#include "weft/chat/continuation.h"

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/chat/reply_markers.h"

namespace weft {

Continuation continuation_of(Conversation conversation, bool of_reasoning,
                             FunctionRef<std::string(Conversation&&)> render) {
  // Its last space shows whether the template trims the text, which it would then do without it.
  constexpr std::string_view kPlace = "WEFT_GOES_ON_HERE ";
  OrderedJson& last = conversation.messages.back();
  if (last.contains("tool_calls")) fail("the last message has tool calls, which end it");
  if (of_reasoning && (last["role"] != "assistant" || !last.value("content", "").empty()))
    fail("reasoning can go on only in a last message of the assistant's that has no content");
  const char* field = of_reasoning ? "reasoning_content" : "content";
  std::string begun = last.value(field, "");
  last[field] = begun + std::string(kPlace);

  std::string prompt = render(std::move(conversation));
  const size_t place = prompt.rfind(trim(kPlace));
  const std::string_view before = std::string_view(prompt).substr(0, place);
  if (place == std::string::npos || !reply::trim_end(before).ends_with(trim(begun))) {
    fail("the chat template drops or rewrites the last message's {}; {}", field,
         of_reasoning ? "write the reasoning, after its opening tag, as the content"
                      : "give any reasoning as reasoning_content");
  }
  const bool keeps_spaces = prompt.compare(place, kPlace.size(), kPlace) == 0;
  prompt.resize(keeps_spaces ? place : reply::trim_end(before).size());
  return {std::move(prompt), std::move(begun)};
}

}  // namespace weft
