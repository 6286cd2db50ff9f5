#pragma once

#include <span>
#include <string_view>

namespace weft {

struct EmbeddedFile {
  std::string_view name;  // Its path under configs/.
  std::string_view text;
};

// The build generates the definition.
std::span<const EmbeddedFile> embedded_files();

}  // namespace weft
