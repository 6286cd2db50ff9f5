#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "weft/backend/cpu/bfloat16.h"
#include "weft/base/arithmetic.h"

// The inner loops of a matmul whose right operand is some rows of a table. Each sum has one order,
// so no token's result depends on the tokens beside it.
namespace weft::cpu {

inline constexpr int64_t kGatheredTokens = 4;

// Brings a stretch of memory into the cache, in equal parts over a loop's steps.
class LineFetcher {
 public:
  LineFetcher(std::span<const std::byte> stretch, int64_t steps)
      : stretch_(stretch), lines_(ceil_div(std::ssize(stretch), kLineBytes * steps)) {}

  void step() {
    if (done_ >= std::ssize(stretch_)) return;
    for (int64_t line = 0; line < lines_; ++line, done_ += kLineBytes)
      __builtin_prefetch(stretch_.data() + done_);
  }

 private:
  static constexpr int64_t kLineBytes = 64;

  std::span<const std::byte> stretch_;
  int64_t lines_;
  int64_t done_ = 0;
};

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
  bool adds = false;                 // Each weighted sum to what `out` holds.
  std::span<const std::byte> ahead;  // To fetch meanwhile.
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
