#pragma once

#include <array>
#include <cstdint>

#include "weft/backend/cpu/bfloat16.h"

// The inner loops of a matmul whose right operand is some rows of a table. Each sum has one order,
// so no token's result depends on the tokens beside it.
namespace weft::cpu {

inline constexpr int64_t kGatheredTokens = 4;

// Tokens that pick the same rows.
template <typename T>
struct GatheredTile {
  // Null for a pick that is out of range, which stands for zeros.
  const T* row(int64_t pick) const {
    return picks[pick] >= 0 && picks[pick] < rows ? table + picks[pick] * width : nullptr;
  }

  const T* table;
  int64_t rows;
  int64_t width;
  const int32_t* picks;
  int64_t count;  // Of the picks.
  int64_t tokens;
  std::array<const float*, kGatheredTokens> x;
  std::array<float*, kGatheredTokens> out;
};

// Each writes its tokens' results from `first` to `end`.
template <typename T>
struct GatheredKernels {
  // out[pick] = x[width] . row(pick)
  void (*inner_products)(const GatheredTile<T>& tile, int64_t first, int64_t end);
  // out[width] = the sum of x[pick] * row(pick)
  void (*weighted_sums)(const GatheredTile<T>& tile, int64_t first, int64_t end);
};

template <typename T>
const GatheredKernels<T>& gathered_simd();
template <>
const GatheredKernels<float>& gathered_simd();
template <>
const GatheredKernels<BFloat16>& gathered_simd();

}  // namespace weft::cpu
