#pragma once

#include "weft/chat/jinja/value.h"

namespace weft::jinja {

// Keeps the order of keys. Throws an Error that says what is wrong, for the caller to say where.
Value from_json(std::string_view text);

}  // namespace weft::jinja
