#pragma once

#include "weft/chat/chat_template.h"

namespace weft {

// Ollama's templates are Go's, and not Jinja. This one writes a system message and alternating
// turns as `turns` does, but for a leading `bos`. Nothing if they depend on more than their roles.
std::optional<std::string> ollama_template(const ChatTemplate& turns, std::string_view bos);

}  // namespace weft
