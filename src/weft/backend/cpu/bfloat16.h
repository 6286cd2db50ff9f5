#pragma once

#include <bit>
#include <cstdint>

#include "weft/base/dtype.h"

namespace weft::cpu {

// A stored element. Kernels compute in float32: they widen what they load and round what they
// store.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value) : bits(float_to_bfloat16(value)) {}
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Calls `make` with an element of the type that stores `dtype`, which is a float type.
template <typename Make>
auto with_float_type(DType dtype, const Make& make) {
  return dtype == DType::kBFloat16 ? make(BFloat16()) : make(float());
}

}  // namespace weft::cpu
