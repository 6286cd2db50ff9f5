#pragma once

#include "weft/base/function_ref.h"
#include "weft/data/examples/tokenized_example.h"
#include "weft/io/json.h"

// How runs that were begun with data fingerprints 1 and 2 score conversations. They go on so.
namespace weft {

// A chat template's two steps, as ChatTemplate has them.
struct ChatRenderer {
  FunctionRef<std::string(std::string_view variables)> render;
  FunctionRef<Tokens(std::string_view rendered)> encode;
};

// A conversation, rendered once, in which the assistant's messages from the `first_scored`th on are
// scored: each from the end of its header through the tokens that close it. The time is linear in
// the messages, unless the template writes a turn differently by its number.
TokenSequence legacy_sequence(const ChatRenderer& renderer, const OrderedJson& messages,
                              const OrderedJson& variables, size_t first_scored);

}  // namespace weft
