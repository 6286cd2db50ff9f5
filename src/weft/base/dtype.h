#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

// Programs compute in kFloat32, kInt32 and, on some back ends, kBFloat16. kFloat16 is for files.
enum class DType { kFloat32, kInt32, kBFloat16, kFloat16 };

constexpr int64_t size_of(DType dtype) {
  return dtype == DType::kBFloat16 || dtype == DType::kFloat16 ? 2 : 4;
}

constexpr bool is_float(DType dtype) { return dtype != DType::kInt32; }

std::string_view name_of(DType dtype);

float bfloat16_to_float(uint16_t bits);
float float16_to_float(uint16_t bits);
// Rounds to the nearest, and a tie to even.
uint16_t float_to_bfloat16(float value);

}  // namespace weft
