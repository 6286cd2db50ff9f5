#pragma once

#include <algorithm>
#include <cctype>
#include <cstring>
#include <string>

#include "weft/base/text.h"

namespace weft {

// As a POSIX shell must be given it, to see one word.
inline std::string shell_quoted(const std::string& word) {
  const bool is_plain = !word.empty() && std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::strchr("_-+=/.,:@%", letter) != nullptr;
  });
  return is_plain ? word : '\'' + replace_all(word, "'", "'\\''") + '\'';
}

}  // namespace weft
