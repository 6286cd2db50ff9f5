#pragma once

#include "weft/backend/cpu/simd/packed_matmul.h"
#include "weft/backend/host.h"

namespace weft::cpu {

// Rounds both operands to bfloat16, and sums in float32. `packing` has room for kPackingFloats.
void multiply_in_bfloat16(const PackedMatmul& product, float* packing);

}  // namespace weft::cpu
