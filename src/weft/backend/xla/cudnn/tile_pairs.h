#pragma once

#include "weft/backend/xla/cudnn/operands.h"

namespace weft::xla {

// Attention for one tile of queries and one of keys, with the pairs that its call usually visits.
using TileAttention = std::function<Tensors(const AttentionOperands& tiles, double usual_pairs)>;

struct Tiling {
  int64_t queries;  // In a tile.
  int64_t keys;
  // A pair of tiles is skipped if these, in place of the queries, would see none of its keys.
  TokenPlaces lookouts;
  double usual_pairs;  // Of a query and a key, that all calls visit in a row. For estimates.
};

// Merges into `so_far` what `attend` gives for each pair of tiles that is not skipped.
Tensors over_tile_pairs(const AttentionOperands& in, const AttentionPattern& pattern,
                        const Tiling& tiling, const Tensors& so_far, const TileAttention& attend);

// For estimates: where in their row the tiles of the busiest device's queries start.
std::vector<int64_t> busiest_tiles(int64_t queries, int64_t tile, const RowSplit& split,
                                   const AttentionPattern& pattern);

// A ring brings a share of the row's keys in each of its steps.
inline double share_of_keys(const AttentionOperands& in, const RowSplit& split) {
  const int64_t keys = in.key_length().size;
  return static_cast<double>(keys) / static_cast<double>(std::max(keys, split.row));
}

}  // namespace weft::xla
