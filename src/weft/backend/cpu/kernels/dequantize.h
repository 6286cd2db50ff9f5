#pragma once

#include "weft/backend/cpu/simd/decoding.h"

namespace weft::cpu {

// Writes some of a panel's columns of scaled weights, with strides along the depth and the columns.
void dequantize(const PackedMatrix& matrix, int64_t panel, int64_t first_lane, int64_t lanes,
                float* to, int64_t down, int64_t across);

}  // namespace weft::cpu
