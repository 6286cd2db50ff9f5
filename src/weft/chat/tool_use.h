#pragma once

#include <optional>

#include "weft/base/text.h"
#include "weft/io/json.h"

namespace weft {

// The tools that a model is shown, and which calls it may or must make.
struct ToolUse {
  OrderedJson tools;  // Each is {"type": "function", "function": {"name": ...}}. Null for none.
  std::optional<Strings> allowed;  // The names of those that may be called, if not all.
  bool is_required = false;        // The reply has at least one call, and no content.
  bool allows_parallel_calls = true;
};

}  // namespace weft
