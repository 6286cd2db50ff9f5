#pragma once

#include "weft/chat/chat_template.h"
#include "weft/data/examples/example.h"
#include "weft/image/markers.h"
#include "weft/io/json.h"

namespace weft {

int64_t common_start(const Tokens& a, const Tokens& b);

// A conversation, rendered once, in which the assistant's messages from the `first_scored`th on are
// scored: each from the end of its header through the tokens that close it. `markers` may be null.
Example::Sequence transcribe(const ChatTemplate& chat_template, const ImageMarkers* markers,
                             const OrderedJson& messages, OrderedJson variables,
                             size_t first_scored);

}  // namespace weft
