#include "weft/base/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace weft {

std::string_view name_of(DType dtype) {
  constexpr std::array kNames = {"float32", "int32",         "bfloat16",
                                 "float16", "float8_e4m3fn", "uint8"};
  return kNames.at(static_cast<size_t>(dtype));
}

float bfloat16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Its bits, moved into a float16's places, are the value over 256.
float float8_to_float(uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  return 256 * float16_to_float((bits & 0x80) << 8 | (bits & 0x7F) << 7);
}

float float16_to_float(uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1F;
  const int fraction = bits & 0x3FF;
  float magnitude = 0;
  if (exponent == 0x1F) {
    magnitude = fraction == 0 ? std::numeric_limits<float>::infinity()
                              : std::numeric_limits<float>::quiet_NaN();
  } else if (exponent == 0) {
    magnitude = std::ldexp(static_cast<float>(fraction), -24);
  } else {
    magnitude = std::ldexp(static_cast<float>(fraction | 0x400), exponent - 25);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace weft
