#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "weft/base/dtype.h"

namespace weft::cpu {

// A stored element. Kernels compute in float32: they widen what they load and round what they
// store.
struct BFloat16 {
  BFloat16() = default;
  // As float_to_bfloat16(), in a form that the compiler vectorizes.
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = (std::isnan(value) ? wide | 0x400000 : wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Calls `make` with an element of the type that stores `dtype`, which is a float type.
template <typename Make>
auto with_float_type(DType dtype, const Make& make) {
  return dtype == DType::kBFloat16 ? make(BFloat16()) : make(float());
}

}  // namespace weft::cpu
