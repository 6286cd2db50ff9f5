#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>

namespace weft {

// Programs compute in kFloat32, kInt32 and, on some back ends, kBFloat16. The others are for files.
// kFloat8 is E4M3, and like kUint8 it means something only with the scales that go with it.
enum class DType { kFloat32, kInt32, kBFloat16, kFloat16, kFloat8, kUint8 };

constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::kFloat8 || dtype == DType::kUint8) return 1;
  return dtype == DType::kBFloat16 || dtype == DType::kFloat16 ? 2 : 4;
}

constexpr bool is_float(DType dtype) { return dtype != DType::kInt32 && size_of(dtype) > 1; }

std::string_view name_of(DType dtype);

float bfloat16_to_float(uint16_t bits);
float float16_to_float(uint16_t bits);
float float8_to_float(uint8_t bits);
// Rounds to the nearest, and a tie to even.
inline uint16_t float_to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (std::isnan(value) ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace weft
