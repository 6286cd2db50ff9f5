#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace weft {

// Nothing if it is unset or empty.
inline std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

}  // namespace weft
