#include "weft/backend/xla/cudnn/forms.h"

#include <cmath>

#include "weft/backend/xla/block_pairs.h"
#include "weft/base/arithmetic.h"
#include "weft/graph/ops.h"
#include "weft/graph/partial_softmax.h"

namespace weft::xla {

Tensors over_tile_pairs(const AttentionOperands& in, const AttentionPattern& pattern,
                        const Tiling& tiling, const Tensors& so_far, const TileAttention& attend) {
  // Rows share a step only until it fills a card, since one row's needs are then done for all.
  constexpr int64_t kAmpleScores = int64_t{1} << 26;
  const int64_t batch = in.batch().size;
  const int64_t ample = ceil_div(kAmpleScores, in.heads().size * tiling.queries * tiling.keys);
  const int64_t rows = ceil_div(batch, ceil_div(batch, ample));
  BlockPairs pairs(tiling.lookouts, in.keys, pattern, {rows, tiling.queries, tiling.keys});
  const auto side_of = [&](size_t result) -> const BlockPairs::Side& {
    return in.is_gradient() && result > 0 ? pairs.keys() : pairs.queries();
  };

  const Tensors like = in.nothing_seen();
  Tensors totals;
  for (size_t i = 0; i < like.size(); ++i)
    totals.push_back(side_of(i).in_blocks(widened(broadcast_to(so_far[i], like[i].shape()))));
  const AttentionOperands blocks =
      in.changed([&](const Tensor& x) { return pairs.queries().in_blocks(x); },
                 [&](const Tensor& x) { return pairs.keys().in_blocks(x); });

  Loop& loop = pairs.start();
  for (Tensor& total : totals) total = loop.carry(total);
  Tensors parts = attend(
      blocks.changed([&](const Tensor& x) { return pairs.queries().current(x); },
                     [&](const Tensor& x) { return pairs.keys().current(x); }),
      pattern, tiling.usual_pairs * static_cast<double>(batch) / std::round(pairs.usual_pairs()));
  const auto earlier = [&](size_t i) { return side_of(i).current(totals[i]); };
  if (in.is_gradient()) {
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = earlier(i) + parts[i];
  } else {
    const Attended both = merged_by_logsumexp({earlier(0), earlier(1)}, {parts[0], parts[1]});
    parts = {both.context, both.logsumexp};
  }
  for (size_t i = 0; i < parts.size(); ++i)
    loop.set_next(totals[i], side_of(i).with_current(totals[i], parts[i]));
  loop.finish();
  for (size_t i = 0; i < totals.size(); ++i)
    totals[i] = side_of(i).joined(convert(loop.last(totals[i]), like[i].dtype()));
  return totals;
}

// A device with two runs has one from each end of the row. A local pattern gives the least work to
// the row's start, and so does a row that is not balanced.
std::vector<int64_t> busiest_tiles(int64_t queries, int64_t tile, const RowSplit& split,
                                   const AttentionPattern& pattern) {
  const int64_t row = std::max(split.row, queries);
  const bool has_both_ends = split.run < queries && !pattern.is_local();
  std::vector<int64_t> starts;
  for (int64_t start = 0; start < queries; start += tile)
    starts.push_back(has_both_ends && start < queries / 2 ? start : row - queries + start);
  return starts;
}

}  // namespace weft::xla
