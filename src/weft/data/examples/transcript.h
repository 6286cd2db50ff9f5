#pragma once

#include "weft/base/function_ref.h"
#include "weft/data/examples/example.h"
#include "weft/io/json.h"

namespace weft {

int64_t common_start(const Tokens& a, const Tokens& b);

// A chat template's two steps, as ChatTemplate has them.
struct ChatRenderer {
  FunctionRef<std::string(std::string_view variables)> render;
  FunctionRef<Tokens(std::string_view rendered)> encode;
};

// A conversation, rendered once, in which the assistant's messages from the `first_scored`th on are
// scored: each from the end of its header through the tokens that close it. The time is linear in
// the messages, unless the template writes a turn differently by its number.
Example::Sequence transcribe(const ChatRenderer& renderer, const OrderedJson& messages,
                             const OrderedJson& variables, size_t first_scored);

}  // namespace weft
