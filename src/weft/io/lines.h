#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "weft/base/function_ref.h"

namespace weft {

inline constexpr int64_t kMaxLineBytes = int64_t{64} << 20;

struct Line {
  std::string_view text;  // Without its line ending or a byte-order mark.
  int64_t offset;         // Of the text's first byte in the file.
  int64_t number;         // From 1.
};

// Visits the lines of a UTF-8 text file or pipe, in bounded memory, until `visit` returns false.
// LF, CRLF and CR all end a line. Other encodings and compressed files are refused by name.
void for_each_line(const std::string& path, FunctionRef<bool(const Line&)> visit);

}  // namespace weft
