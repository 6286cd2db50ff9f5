#pragma once

#include <optional>

#include "weft/io/json_fwd.h"
#include "weft/jinja/value.h"

namespace weft::jinja {

// Keeps the order of keys. Throws an Error that says what is wrong, for the caller to say where.
Value from_json(std::string_view text);
// Bytes that are not UTF-8 become U+FFFD. Each string and key is marked with `origin`, if given.
Value value_of_json(const OrderedJson& json, std::optional<int32_t> origin = std::nullopt);

}  // namespace weft::jinja
