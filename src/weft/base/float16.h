#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace weft {

// False for a NaN too.
inline bool fits_float16(float value) { return std::abs(value) < 65520; }

// Of a value that fits. Rounds to the nearest, and a tie to even.
inline uint16_t float_to_float16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float size = std::abs(value);
  // Floats near a half are as far apart as subnormal float16s, so this sum does the rounding.
  if (size < 0x1p-14F)
    return sign | (std::bit_cast<uint32_t>(size + 0.5F) - std::bit_cast<uint32_t>(0.5F));
  const uint32_t rebiased = std::bit_cast<uint32_t>(size) - ((127 - 15) << 23);
  return sign | (rebiased + 0xFFF + (rebiased >> 13 & 1)) >> 13;
}

}  // namespace weft
