#pragma once

#include <cmath>

namespace weft::testing {

// To eight significant bits, with ties to even.
inline float nearest_bfloat16(float value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return static_cast<float>(std::ldexp(std::nearbyint(fraction * 256), exponent - 8));
}

}  // namespace weft::testing
