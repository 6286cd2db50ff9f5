#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft {

// In hexadecimal.
std::string sha256_of_file(const std::string& path);

std::string to_base64(std::string_view bytes);
std::optional<std::string> from_base64(std::string_view text);

}  // namespace weft
