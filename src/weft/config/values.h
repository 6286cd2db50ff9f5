#pragma once

#include <string>

#include "weft/config/key_table.h"
#include "weft/io/json.h"

namespace weft {

// Gives what a user wrote the key's type, and checks its range or choices. In `written`, a scalar
// may be text whatever its type. Throws an Error that says what was expected.
Json typed_value(const Key& key, const Json& written);

// Whether it is empty, None or null.
bool means_nothing(const Json& written);

// Whether `value` is the key's default in Weft or in a version of MaxText.
bool is_a_default(const Key& key, const Json& value);

// As it would be typed in an argument.
std::string format_value(const Json& value);

}  // namespace weft
