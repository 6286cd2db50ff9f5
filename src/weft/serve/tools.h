#pragma once

#include "weft/chat/tool_use.h"
#include "weft/serve/fields.h"
#include "weft/serve/response_format.h"

namespace weft {

// Reads `tools`, `tool_choice` and `parallel_tool_calls`. A function may be nested, as in chat
// completions, or flat, as in responses. With the choice "none" there are no tools.
ToolUse parse_tools(Fields& fields);

// Has a chat's reply, which has been asked for, keep to these tools and this format.
void expect_reply(ApiRequest& parsed, Request& request, const ChatModel& chat, ToolUse use,
                  ResponseFormat format);

}  // namespace weft
