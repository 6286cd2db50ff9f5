#pragma once

#include "weft/chat/tool_use.h"
#include "weft/serve/fields.h"

namespace weft {

// Reads `tools`, `tool_choice` and `parallel_tool_calls`. A function may be nested, as in chat
// completions, or flat, as in responses. With the choice "none" there are no tools.
ToolUse parse_tools(Fields& fields);

}  // namespace weft
