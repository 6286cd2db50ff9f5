#pragma once

#include "weft/graph/composites.h"

namespace weft::xla {

// Whether any query of one block can see any key of another; it may say so wrongly, but never the
// reverse. Each of `queries` and `keys` has its tokens along `within`, in blocks along other axes.
Tensor may_see(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys, Axis within,
               const AttentionPattern& pattern = {});

// Whether every query of one block sees every key of another.
Tensor sees_all(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys, Axis within,
                const AttentionPattern& pattern = {});

// For each step along `steps`, the block to fetch: its own if `is_needed`, and else one that is
// being fetched anyway.
Tensor blocks_to_fetch(const Tensor& is_needed, Axis steps);

}  // namespace weft::xla
