#pragma once

#include "weft/backend/cpu/simd/packed_product.h"

namespace weft::cpu {

// Whether the processor multiplies bfloat16, with AVX-512 or AMX.
bool has_bfloat16_products();

// Rounds both operands to bfloat16, and sums in float32. `packing` has room for kPackingFloats.
void multiply_in_bfloat16(const PackedProduct& product, float* packing);

}  // namespace weft::cpu
