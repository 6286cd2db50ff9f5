#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "weft/backend/cpu/simd/decoding.h"

// Matmuls that multiply packed weights as they are stored: integers by activations quantized to
// int8, and bfloat16 by bfloat16. Each row's sums are made alone, in the order of the depth.
namespace weft::cpu {

inline constexpr int64_t kGroupWords = 8;
inline constexpr int64_t kNarrowPanels = 2;  // That are multiplied side by side.
inline constexpr int64_t kNarrowColumns = kNarrowPanels * kLineWords;
inline constexpr int64_t kNarrowRows = 128;  // Whose sums stay in the first cache.

// 32 neighbouring activations of a token as int8, or 16 as bfloat16.
struct ActivationGroup {
  std::array<int32_t, kGroupWords> words;
  float scale;
  int32_t sums;  // Of the codes, in the form that the weights' offsets need.
};

constexpr int64_t group_depth(NumberFormat weights) {
  return kGroupWords * (is_integer(weights) ? 4 : 2);
}

struct NarrowKernels {
  const char* instructions;
  // Writes one token's groups, `stride` apart.
  void (*narrow)(const float* x, int64_t depth, ActivationGroup* groups, int64_t stride);
  // Those columns of out = x * matrix that lie in a range of panels. `x` is [groups, rows], with
  // up to kNarrowRows, and `sums` has room for kNarrowColumns of each.
  void (*multiply)(const ActivationGroup* x, int64_t rows, const PackedMatrix& matrix,
                   int64_t first_panel, int64_t end_panel, float* out, float* sums);
};

// Those that beat float32 on this processor, best first. The integer ones all give the same bits.
std::vector<NarrowKernels> narrow_kernels(const PackedLayout& layout);

// The group_depth() activations that a group stands for.
void widen_group(const ActivationGroup& group, NumberFormat weights, float* x);

}  // namespace weft::cpu
