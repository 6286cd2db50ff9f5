#pragma once

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/graph/attention_pattern.h"

namespace weft::xla {

inline constexpr int64_t kCudnnBlock = 128;

// Of all pairs of a query and a key, those in blocks that are not wholly masked. A row is taken to
// be one document.
inline double visited_share(int64_t length, int64_t block, const AttentionPattern& pattern) {
  block = std::max(block, length / 1024);
  const int64_t blocks = ceil_div(length, block);
  int64_t visited = 0;
  for (int64_t index = 0; index < blocks; ++index)
    visited += index + 1 - std::max<int64_t>(0, pattern.earliest(index * block)) / block;
  return static_cast<double>(visited) / static_cast<double>(blocks * blocks);
}

}  // namespace weft::xla
