#pragma once

#include "weft/backend/cpu/simd/packed_product.h"
#include "weft/backend/host.h"

namespace weft::cpu {

// Rounds both operands to bfloat16, and sums in float32. `packing` has room for kPackingFloats.
void multiply_in_bfloat16(const PackedProduct& product, float* packing);

}  // namespace weft::cpu
