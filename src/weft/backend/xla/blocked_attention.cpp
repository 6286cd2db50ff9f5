// Attention in primitives, for a block of queries at a time. It needs nothing of the device, and is
// the oracle for the kernels.
#include <algorithm>

#include "weft/backend/xla/lower.h"
#include "weft/backend/xla/tiles.h"
#include "weft/graph/composites.h"

namespace weft::xla {
namespace {

constexpr Axis kGroup{"query_group"};

int64_t block_size(const Shape& query, const Shape& key) {
  constexpr int64_t kMaxScores = int64_t{1} << 27;
  const int64_t per_query = query[0].size * query[2].size * key[1].size;
  int64_t size = 256;
  while (size > 16 && size * per_query > kMaxScores) size /= 2;
  return std::min(size, query[1].size);
}

}  // namespace

Tensors blocked_attention(const Tensors& operands, const AttentionPattern& pattern) {
  const Shape& whole = operands[0].shape();
  const Tensor& key = operands[1];
  const Tensor& value = operands[2];
  const Axis queries = whole[1].axis;
  const Axis heads = whole[2].axis;
  const Axis features = whole[3].axis;
  const Axis keys = key.shape()[1].axis;
  const Shape grouped = {key.shape()[2], kGroup(whole[2].size / key.shape()[2].size)};
  const DType dtype = key.dtype();

  Tiles tiles(whole[1], block_size(whole, key.shape()));
  const auto block_of = [&](int operand) {
    return split_axis(tiles.part_of(operands[operand]), heads, grouped);
  };
  const auto by_head = [&](const Tensor& x) { return merge_axes(x, grouped.axes(), heads); };
  const Tensor query = block_of(0);
  const Tensor segments = tiles.part_of(operands[3]);
  const Tensor is_visible =
      sees({segments, tiles.part_of(operands[4])}, {operands[5], operands[6]}, pattern);
  const Tensor scores = soft_capped(wide_dot(query, key, {features}), pattern.soft_cap);

  if (!is_attention_gradient(operands)) {
    const Tensor peak = max(select(is_visible, scores, kSeesNothing), {keys});
    const Tensor weights = select(is_visible, exp(scores - peak), 0);
    // The peak's own weight is 1, so this changes only the total of a query that sees nothing.
    const Tensor total = maximum(sum(weights, {keys}), 0.5);
    const Tensor context = wide_dot(convert(weights, dtype), value, {keys}) / total;
    return tiles.finish({}, {by_head(convert(context, dtype)), by_head(peak + log(total))});
  }

  const Tensor cotangent = block_of(9);
  const Tensor shares = select(is_visible, exp(scores - block_of(8)), 0);
  Tensor mean_pull = sum(widened(block_of(7)) * cotangent, {features});
  if (pulls_log_totals(operands)) mean_pull = mean_pull - block_of(10);
  Tensor slope = shares * (wide_dot(cotangent, value, {features}) - mean_pull);
  if (const float cap = pattern.soft_cap; cap > 0)
    slope = slope * (1 - scores * scores * (1 / (cap * cap)));
  slope = convert(slope, dtype);
  const Tensors results =
      tiles.finish({wide_dot(slope, query, {kGroup, queries}),
                    wide_dot(convert(shares, dtype), cotangent, {kGroup, queries})},
                   {by_head(dot(slope, key, keys))});
  return {results[2], convert(results[0], dtype), convert(results[1], dtype)};
}

}  // namespace weft::xla
