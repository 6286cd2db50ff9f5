#include "weft/backend/cpu/kernels/dequantize.h"

#include <algorithm>
#include <array>

namespace weft::cpu {

void dequantize(const PackedMatrix& matrix, int64_t panel, int64_t first_lane, int64_t lanes,
                float* to, int64_t down, int64_t across) {
  alignas(64) std::array<float, kBlockFloats> block;
  std::array<float, kLineWords> scales;
  scales.fill(1);
  if (const float* own = matrix.scales(panel)) std::copy_n(own, kLineWords, scales.begin());
  for (int64_t first = 0; first < matrix.layout.depth; first += kBlockDepth) {
    const int64_t depth = std::min(kBlockDepth, matrix.layout.depth - first);
    decoding_simd().unpack(matrix.strip(panel, 1), first, depth, block.data());
    for (int64_t k = 0; k < depth; ++k, to += down) {
      const float* const line = &block[k * kStripColumns];
      if (lanes == kLineWords && across == 1) {
#pragma omp simd
        for (int64_t lane = 0; lane < kLineWords; ++lane) to[lane] = line[lane] * scales[lane];
        continue;
      }
      for (int64_t i = 0; i < lanes; ++i)
        to[i * across] = line[first_lane + i] * scales[first_lane + i];
    }
  }
}

}  // namespace weft::cpu
