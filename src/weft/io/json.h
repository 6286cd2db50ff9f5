#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "weft/io/json_fwd.h"

namespace weft {

inline constexpr int kMaxJsonDepth = 64;

// Throws an Error that says what is wrong, for the caller to say where.
Json parse_json(std::string_view text);
// Null for what that refuses.
Json parse_json_or_null(std::string_view text);
// As parse_json(), with a limit on the keys of an object too.
OrderedJson parse_ordered_json(std::string_view text);

// Reads a file of at most `limit` bytes, with or without a byte-order mark. Errors name it.
Json read_json(const std::string& path, int64_t limit = 64 << 20);

// A size, offset or id that a file declares. Throws, naming `what`, unless it is a whole number
// from 0 to kMaxSize.
int64_t json_count(const Json& value, std::string_view what);
std::vector<int64_t> json_counts(const Json& list, std::string_view what);

// Never throws: bytes that are not UTF-8 become U+FFFD. A negative `indent` gives one line.
std::string dump_json(const Json& value, int indent = -1);

}  // namespace weft
