#pragma once

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/graph/node.h"

namespace weft::cpu {

// The most tokens whose logits exist at once. Every tile reads the whole projection, and adds to
// its gradient if it has one, which fewer rows would not repay.
inline int64_t loss_tile_rows(const op::CrossEntropy& op, int64_t tokens) {
  const int64_t most = op.skips_projection || op.is_by_token ? 256 : 1024;
  return ceil_div(tokens, std::max(op.min_tiles, ceil_div(tokens, most)));
}

}  // namespace weft::cpu
