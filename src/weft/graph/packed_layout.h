#pragma once

#include <cstdint>

#include "weft/base/arithmetic.h"
#include "weft/base/number_format.h"

namespace weft {

// The words in a cache line, and so the columns of a panel that the CPU's kernels read.
inline constexpr int64_t kLineWords = 16;

// Four-bit weights come in groups down a column, each with a step and an offset of eight bits:
//   weight = column's scale * (code * step + offset * kOffsetUnit)
inline constexpr int64_t kGroupDepth = 16;
inline constexpr int64_t kOffsetUnit = 4;

// Matrices of [depth, columns] as 32-bit words: [matrices, panels, rows of words, panel]. A word
// holds neighbours down one column. A panel's first row has its columns' scales, if the format is
// scaled; the groups' steps and offsets follow, if it has groups; and then the codes.
struct PackedLayout {
  NumberFormat format;
  int64_t matrices;
  int64_t depth;
  int64_t columns;
  int64_t panel;
  bool is_transposed;      // The tensor that it stands for is [columns, depth].
  bool is_screen = false;  // Its four-bit codes have only their column's scale.

  bool has_groups() const { return format == NumberFormat::kInt4 && !is_screen; }
  int64_t panels() const { return ceil_div(columns, panel); }
  int64_t padded_depth() const {
    return round_up(depth,
                    format == NumberFormat::kInt4 ? 2 * kGroupDepth : fields_in_word(format));
  }
  int64_t scale_rows() const { return is_scaled(format) ? 1 : 0; }
  int64_t group_rows() const { return has_groups() ? padded_depth() / (2 * kGroupDepth) : 0; }
  int64_t code_rows() const { return padded_depth() / fields_in_word(format); }
  int64_t rows() const { return scale_rows() + group_rows() + code_rows(); }
  int64_t matrix_words() const { return panels() * rows() * panel; }
};

// A four-bit copy of one matrix, which shows cheaply that a column of a matmul is not the largest.
// Floats follow its panels: each depth's centre, spread and dither, and then the largest norm of
// any column in units of its scale.
//   weight = centre + spread * column's scale * (code + dither + an error within 1/2)
struct ScreenLayout {
  explicit ScreenLayout(const PackedLayout& of)
      : codes{NumberFormat::kInt4, 1, of.depth, of.columns, kLineWords, of.is_transposed, true} {}

  int64_t centres() const { return codes.matrix_words(); }
  int64_t spreads() const { return centres() + codes.depth; }
  int64_t dithers() const { return spreads() + codes.depth; }
  int64_t largest_norm() const { return dithers() + codes.depth; }
  int64_t words() const { return largest_norm() + 1; }

  PackedLayout codes;
};

// How a KV cache holds each head of each token. Where the words of a page lie is up to the back
// end, since only the cache's own operations touch them.
struct CacheLayout {
  NumberFormat format;
  int64_t features;
  bool is_of_keys;

  int64_t code_words() const { return round_up(features, kLineWords) / fields_in_word(format); }
  int64_t words() const { return code_words() + (is_scaled(format) ? 1 : 0); }
};

// How a matmul of training rounds its operands, and the gradient that arrives at its result.
struct MatmulRounding {
  NumberFormat operands;
  NumberFormat gradient;
  // Each tensor has one scale, from earlier steps. Otherwise each vector that is summed has its
  // own.
  bool is_delayed = false;
};

}  // namespace weft
