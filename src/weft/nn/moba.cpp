#include "weft/nn/moba.h"

#include "weft/base/arithmetic.h"
#include "weft/graph/ops.h"

namespace weft {
namespace {

constexpr Axis kBlocks{"blocks"};
constexpr Axis kPickedBlocks{"picks"};
constexpr Axis kQueryGroup{"group"};
constexpr double kHidden = -1e9;
constexpr int64_t kFeatureUnit = 8;  // cuDNN takes multiples of this.

}  // namespace

// A block is known by the stretch of the row in which it starts. A document's blocks then have
// consecutive numbers, and only a block that its document's end cuts short can share one: with the
// next document's first. No query picks such a block, since none comes after it.
void hide_unpicked_blocks(const Scope& scope, Tensor& query, Tensor& key, const Sequence& sequence,
                          const MobaOptions& options) {
  scope.declare({.needs_token_order = true});
  const Dim keys = key.shape().dim(kKvLength);
  const int64_t count = ceil_div(keys.size, options.block);
  if (count <= options.picks) return;
  const Tensor block = iota(kBlocks(round_up(count, kFeatureUnit)));
  const Tensor key_start =
      maximum(iota(keys) - remainder(key_places(sequence).positions, options.block), 0);
  const Tensor is_in_block = equal(quotient(key_start, options.block), block);
  const Tensor is_member =
      is_in_block * equal(key_start, max(is_in_block * key_start, {kKvLength}));
  const Tensor sums =
      wide_dot(convert(to_float(is_member), key.dtype()), stop_gradient(key), {kKvLength});

  const Tensor& positions = sequence.places.positions;
  const Tensor index = sequence.cache ? positions : iota(query.shape().dim(kLength));
  const Tensor first = quotient(maximum(index - positions, 0), options.block);
  const Tensor own =
      quotient(maximum(index - remainder(positions, options.block), 0), options.block);
  const Shape grouped = {key.shape().dim(kKvHeads),
                         kQueryGroup(query.shape().size(kHeads) / key.shape().size(kKvHeads))};
  const Tensor scores =
      merge_axes(dot(split_axis(stop_gradient(query), kHeads, grouped), sums, kHeadDim),
                 grouped.axes(), kHeads);
  const Tensor is_earlier = less(block, own) * logical_not(less(block, first));
  const Tensor ranked =
      select(equal(block, own), -kSeesNothing, select(is_earlier, scores, kSeesNothing));
  const Tensor is_picked =
      max(equal(top_k(ranked, kBlocks, kPickedBlocks(options.picks)), block), {kPickedBlocks});

  const auto extended = [](const Tensor& x, const Tensor& more) {
    return concatenate({x, rename(convert(more, x.dtype()), kBlocks, kHeadDim)}, kHeadDim);
  };
  query = extended(query, select(is_picked, 0, kHidden));
  key = extended(key, to_float(is_in_block));
}

}  // namespace weft
