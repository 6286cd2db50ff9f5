#pragma once

#include "weft/backend/xla/cudnn/operands.h"
#include "weft/backend/xla/lower.h"

// The three ways in which calls of cuDNN make up an attention.
namespace weft::xla {

// Documents of at most length / `parts` tokens. One call takes `parts * each` of them from a row.
struct SizeClass {
  int64_t parts;
  int64_t each;
};

// The most sequences that one row of a call may stand for, given the query's shape.
int64_t sequences_for_row(const Shape& query, int64_t value_features,
                          const AttentionMethod& method);

// The calls for rows of that length, longest documents first; none if a row is one sequence.
std::vector<SizeClass> size_classes(int64_t length, const AttentionPattern& pattern,
                                    int64_t max_documents, int64_t sequences_for_row);

// For rows that attend to themselves, in order and before any padding. Each document, or each chunk
// of one, is a causal sequence. Estimates count `usual_share` of the rows.
Tensors attend_by_documents(const AttentionOperands& in, const AttentionPattern& pattern,
                            const AttentionMethod& method, double usual_share = 1);

// For parts of such rows, in runs that are no shorter than the window.
Tensors attend_by_runs(const AttentionOperands& in, const AttentionPattern& pattern,
                       const RowSplit& split, const AttentionMethod& method);

// For any tokens and any pattern, a tile at a time, with the mask as a bias.
Tensors attend_by_tiles(const AttentionOperands& in, const AttentionPattern& pattern,
                        const RowSplit& split, const AttentionMethod& method);

// Attention for one tile of queries and one of keys, with the pairs that its call usually visits.
using TileAttention = std::function<Tensors(const AttentionOperands& tiles,
                                            const AttentionPattern& pattern, double usual_pairs)>;

struct Tiling {
  int64_t queries;  // In a tile.
  int64_t keys;
  // A pair of tiles is skipped if these, in place of the queries, would see none of its keys.
  SegmentsAndPositions lookouts;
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
