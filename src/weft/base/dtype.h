#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

// Programs compute in kFloat32 and kInt32; the half types appear in files.
enum class DType { kFloat32, kInt32, kBFloat16, kFloat16 };

constexpr int64_t size_of(DType dtype) {
  return dtype == DType::kBFloat16 || dtype == DType::kFloat16 ? 2 : 4;
}

constexpr bool is_float(DType dtype) { return dtype != DType::kInt32; }

std::string_view name_of(DType dtype);

float bfloat16_to_float(uint16_t bits);
float float16_to_float(uint16_t bits);

}  // namespace weft
