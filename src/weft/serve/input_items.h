#pragma once

#include "weft/io/json.h"

namespace weft {

// The `instructions` and `input` of /v1/responses, in the terms of a chat.
struct ChatInput {
  OrderedJson messages = OrderedJson::array();
  // The field of the last message that the model goes on with, if the last item is unfinished.
  OrderedJson unfinished;
};

// `input` is a string or a list of items. Errors say which item is wrong.
ChatInput chat_input_of(const std::string& instructions, OrderedJson input);

}  // namespace weft
