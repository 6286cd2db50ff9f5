#pragma once

#include "weft/backend/cpu/simd/packed_matmul.h"
#include "weft/backend/host.h"

namespace weft::cpu {

// A way to multiply bfloat16 on one thread. It rounds an operand that is float32.
struct BFloat16Matmul {
  // `packing` has room for kPackingFloats.
  void (*multiply)(const PackedMatmul& product, float* packing);
  // Beyond this depth, a bfloat16 result needs room for partial sums.
  int64_t whole_depth = 0;
};

// The fastest on this processor, perhaps of those whose sums keep one order for any number of rows.
BFloat16Matmul bfloat16_matmul(bool has_fixed_order = false);

// By the float32 kernel, on any processor.
void multiply_widened(const PackedMatmul& product, float* packing);
// It widens the blocks for which oneDNN has no fast kernel.
void multiply_bfloat16_by_onednn(const PackedMatmul& product, float* packing);

}  // namespace weft::cpu
