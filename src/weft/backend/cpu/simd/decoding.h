#pragma once

#include <array>
#include <cstdint>

#include "weft/graph/attention_pattern.h"
#include "weft/graph/packed_layout.h"

// The inner loops of decoding, which read packed weights and a paged cache. Every sum is one chain
// of multiply-adds in the order of its terms, so no row's result depends on the rows beside it.
namespace weft::cpu {

inline constexpr int64_t kStripPanels = 4;
inline constexpr int64_t kStripColumns = kStripPanels * kLineWords;
// Of the block of a strip that is held as floats in the first cache.
inline constexpr int64_t kBlockDepth = 64;
inline constexpr int64_t kBlockFloats = kBlockDepth * kStripColumns;
inline constexpr int64_t kStripRows = 132;  // Whose sums are held at once.

// Up to four panels, side by side.
struct Strip {
  NumberFormat format;
  int64_t panels = 0;
  std::array<const int32_t*, kStripPanels> codes = {};
  std::array<const int32_t*, kStripPanels> groups = {};  // Null if it has none.
};

// A matrix whose layout has panels of kLineWords. This and the next keep the sizes that take a
// division, which would otherwise cost as much as a block's arithmetic.
struct PackedMatrix {
  const PackedLayout& layout;
  const int32_t* words;
  int64_t panel_words = layout.rows() * kLineWords;
  int64_t first_code = panel_words - layout.code_rows() * kLineWords;

  const int32_t* panel(int64_t index) const { return words + index * panel_words; }
  const float* scales(int64_t index) const {
    return is_scaled(layout.format) ? reinterpret_cast<const float*>(panel(index)) : nullptr;
  }
  Strip strip(int64_t first, int64_t count) const {
    Strip result = {layout.format, count};
    for (int64_t i = 0; i < count; ++i) {
      result.codes[i] = panel(first + i) + first_code;
      if (layout.has_groups()) result.groups[i] = panel(first + i) + kLineWords;
    }
    return result;
  }
};

// One head of one row of a cache. A page is [heads, blocks of kLineWords tokens, lines], and a
// block's last line has its tokens' scales, if there are any. A block of keys is a panel of
// [features, tokens]; a block of values is a panel of [tokens, features] for every few features.
struct CachedHead {
  CacheLayout layout;
  int32_t* pool;
  int64_t page_tokens;
  int64_t heads;
  int64_t head;
  int64_t block_words = layout.words() * kLineWords;

  // The number in the pool of the block that has a page's token.
  int64_t block_number(int64_t page, int64_t token) const {
    return ((page * heads + head) * page_tokens + token) / kLineWords;
  }
  int32_t* block(int64_t number) const { return pool + number * block_words; }
  float* scales(int32_t* block) const {
    return reinterpret_cast<float*>(block + block_words - kLineWords);
  }
  // Of the values in a block, from a feature on.
  Strip values(const int32_t* block, int64_t feature) const {
    Strip result = {layout.format,
                    std::min(kStripPanels, ceil_div(layout.features - feature, kLineWords))};
    for (int64_t i = 0; i < result.panels; ++i)
      result.codes[i] =
          block + (feature + i * kLineWords) * kLineWords * bits_of(layout.format) / 32;
    return result;
  }
};

// Queries that share a head of a cache. Each sees up to its position; one at -1 sees nothing.
struct PagedQueries {
  int64_t rows;
  const float* queries;
  const int32_t* positions;
  AttentionPattern pattern;
  CachedHead keys;
  CachedHead values;
  const int32_t* blocks;  // The numbers of those that hold the row's tokens, in order.
  float* context;         // [rows, features padded to kStripColumns]
  float* logsumexps;
  float* scores;  // Room for each row's keys, and for two strips more.
};

// `scratch` has room for kBlockFloats, and in a matmul for kStripRows rows of a strip too.
struct DecodingKernels {
  // Gives [depth, kStripColumns] without the columns' scales. `first` starts a group.
  void (*unpack)(const Strip& strip, int64_t first, int64_t depth, float* block);
  // Those columns of out = x * matrix that lie in a range of panels, for up to kStripRows.
  void (*multiply)(const float* x, int64_t rows, const PackedMatrix& matrix, int64_t first_panel,
                   int64_t end_panel, float* out, float* scratch);
  void (*attend)(const PagedQueries& queries, float* scratch);
};

const DecodingKernels& decoding_simd();

}  // namespace weft::cpu
