#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "weft/io/json_fwd.h"

namespace weft {

inline constexpr int kMaxJsonDepth = 64;

// Throws an Error that says what is wrong, for the caller to say where.
Json parse_json(std::string_view text);

// Reads a file of at most `limit` bytes, with or without a byte-order mark. Errors name it.
Json read_json(const std::string& path, int64_t limit = 64 << 20);

// Never throws: bytes that are not UTF-8 become U+FFFD. A negative `indent` gives one line.
std::string dump_json(const Json& value, int indent = -1);

}  // namespace weft
