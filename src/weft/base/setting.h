#pragma once

#include <string>

namespace weft {

// An option's value with its origin, for code that names the option in an error or must know
// whether the user chose it.
template <typename T>
struct Setting {
  operator const T&() const { return value; }

  T value = {};
  std::string cited;    // Such as "steps=10 (run.yml:3)".
  bool is_set = false;  // The user chose it, even if it equals the default.
};

}  // namespace weft
