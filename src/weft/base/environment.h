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

// The first of these that has a value.
inline std::optional<std::string> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::optional<std::string> value = environment_variable(name)) return value;
  }
  return std::nullopt;
}

}  // namespace weft
