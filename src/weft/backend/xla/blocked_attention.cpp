// Attention in primitives, for a block of queries at a time. It needs nothing of the device, and is
// the oracle for the kernels. Long rows also take their keys in blocks, and skip the masked ones.
#include <algorithm>

#include "weft/backend/xla/block_pairs.h"
#include "weft/backend/xla/lower.h"
#include "weft/backend/xla/tiles.h"
#include "weft/graph/composites.h"

namespace weft::xla {
namespace {

constexpr Axis kGroup{"query_group"};

int64_t block_size(const Shape& query, const Shape& key) {
  const int64_t per_query = query[0].size * query[2].size * key[1].size;
  int64_t size = 256;
  while (size > 16 && size * per_query > kMaxScores) size /= 2;
  return std::min(size, query[1].size);
}

// The axes of attention's operands. The query heads that share a key head are a group.
struct GroupedAxes {
  explicit GroupedAxes(const Tensors& operands)
      : queries(operands[0].shape()[1].axis),
        heads(operands[0].shape()[2].axis),
        features(operands[0].shape()[3].axis),
        keys(operands[1].shape()[1].axis),
        groups{operands[1].shape()[2],
               kGroup(operands[0].shape()[2].size / operands[1].shape()[2].size)} {}

  Tensor by_group(const Tensor& x) const { return split_axis(x, heads, groups); }
  Tensor by_head(const Tensor& x) const { return merge_axes(x, groups.axes(), heads); }

  Axis queries;
  Axis heads;
  Axis features;
  Axis keys;
  Shape groups;
};

// A softmax over some of the keys, not yet normalized. Its weights are relative to `peak`.
struct PartialSoftmax {
  Tensor peak;
  Tensor total;
  Tensor context;

  // The context and the logsumexp.
  Tensors finished(DType dtype) const {
    // The peak's own weight is 1, so this changes only the total of a query that sees nothing.
    const Tensor divisor = maximum(total, 0.5);
    return {convert(context / divisor, dtype), peak + log(divisor)};
  }
};

// Some queries against some keys.
struct ScoreBlock {
  Tensor peak() const { return max(select(is_visible, scores, kSeesNothing), {axes.keys}); }

  PartialSoftmax softmax(const Tensor& peak) const {
    const Tensor weights = select(is_visible, exp(scores - peak), 0);
    return {peak, sum(weights, {axes.keys}),
            wide_dot(convert(weights, key.dtype()), value, {axes.keys})};
  }

  // The terms of the query's, the key's and the value's gradients. The last two are in float32.
  Tensors gradients(const Tensor& logsumexp, const Tensor& cotangent, const Tensor& mean_pull,
                    bool widens_query) const {
    const Tensor shares = select(is_visible, exp(scores - logsumexp), 0);
    Tensor slope = shares * (wide_dot(cotangent, value, {axes.features}) - mean_pull);
    if (soft_cap > 0) slope = slope * (1 - scores * scores * (1 / (soft_cap * soft_cap)));
    slope = convert(slope, key.dtype());
    const Axes queries = {kGroup, axes.queries};
    const Tensor of_key = wide_dot(slope, query, queries);
    const Tensor of_value = wide_dot(convert(shares, key.dtype()), cotangent, queries);
    return {widens_query ? wide_dot(slope, key, {axes.keys}) : dot(slope, key, axes.keys), of_key,
            of_value};
  }

  const GroupedAxes& axes;
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor is_visible;
  float soft_cap;
  Tensor scores = soft_capped(wide_dot(query, key, {axes.features}), soft_cap);
};

// What the softmax's gradient takes from every score of a query. `part` gives an operand's.
Tensor mean_pull_of(const Tensors& operands, Axis features, const Tensor& cotangent,
                    const std::function<Tensor(int operand)>& part) {
  const Tensor pull = sum(widened(part(7)) * cotangent, {features});
  return pulls_logsumexps(operands) ? pull - part(10) : pull;
}

Tensors attention_to_all_keys(const Tensors& operands, const AttentionPattern& pattern) {
  const GroupedAxes axes(operands);
  const DType dtype = operands[1].dtype();
  Tiles tiles(operands[0].shape()[1], block_size(operands[0].shape(), operands[1].shape()));
  const auto block_of = [&](int operand) {
    return axes.by_group(tiles.part_of(operands[operand]));
  };
  const Tensor query = block_of(0);
  const SegmentsAndPositions places = {tiles.part_of(operands[3]), tiles.part_of(operands[4])};
  const ScoreBlock block = {axes,
                            query,
                            operands[1],
                            operands[2],
                            sees(places, {operands[5], operands[6]}, pattern),
                            pattern.soft_cap};
  if (!is_attention_gradient(operands)) {
    const Tensors results = block.softmax(block.peak()).finished(dtype);
    return tiles.finish({}, {axes.by_head(results[0]), axes.by_head(results[1])});
  }

  const Tensor cotangent = block_of(9);
  const Tensor logsumexp = block_of(8);
  const Tensors terms = block.gradients(
      logsumexp, cotangent, mean_pull_of(operands, axes.features, cotangent, block_of), false);
  const Tensors results = tiles.finish({terms[1], terms[2]}, {axes.by_head(terms[0])});
  return {results[2], convert(results[0], dtype), convert(results[1], dtype)};
}

// The operands in blocks, with their axes in the order in which a batched matmul takes them.
class SkippingAttention {
 public:
  SkippingAttention(const Tensors& operands, const AttentionPattern& pattern,
                    const AttentionBlocks& blocks)
      : in_(operands),
        axes_(operands),
        soft_cap_(pattern.soft_cap),
        pairs_({in_[3], in_[4]}, {in_[5], in_[6]}, pattern, blocks),
        blocks_{of_queries(in_[0]), pairs_.keys().in_blocks(in_[1], {axes_.keys, axes_.features}),
                pairs_.keys().in_blocks(in_[2], {axes_.keys, axes_.features})} {}

  // An online softmax. A block that a query does not see leaves its sums as they are to the bit, so
  // what the other rows of a step need changes nothing.
  Tensors forward() {
    const BlockPairs::Side& side = pairs_.queries();
    const Shape by_query = blocks_[0].shape().without({axes_.features});
    const Tensors initial = {broadcast_to(scalar(kSeesNothing), by_query),
                             zeros({DType::kFloat32, by_query}),
                             zeros({DType::kFloat32, by_query + Shape{in_[2].shape().back()}})};
    Loop& loop = pairs_.start();
    Tensors sums;
    for (const Tensor& start : initial) sums.push_back(loop.carry(start));
    const ScoreBlock block = current_scores();
    const Tensor earlier_peak = side.current(sums[0]);
    const PartialSoftmax own = block.softmax(maximum(earlier_peak, block.peak()));
    const Tensor decay = exp(earlier_peak - own.peak);
    const Tensors next = {own.peak, side.current(sums[1]) * decay + own.total,
                          side.current(sums[2]) * decay + own.context};
    for (size_t i = 0; i < sums.size(); ++i)
      loop.set_next(sums[i], side.with_current(sums[i], next[i]));
    loop.finish();

    const PartialSoftmax whole = {loop.last(sums[0]), loop.last(sums[1]), loop.last(sums[2])};
    Tensors results = whole.finished(in_[1].dtype());
    for (Tensor& result : results) result = axes_.by_head(side.joined(result));
    return results;
  }

  Tensors backward() {
    const BlockPairs::Side& queries = pairs_.queries();
    const Tensors given = {
        of_queries(in_[8]), of_queries(in_[9]),
        of_queries(mean_pull_of(in_, axes_.features, in_[9], [&](int i) { return in_[i]; }))};
    Loop& loop = pairs_.start();
    const Tensors terms = current_scores().gradients(
        queries.current(given[0]), queries.current(given[1]), queries.current(given[2]), true);
    Tensors sums;
    for (size_t i = 0; i < terms.size(); ++i) {
      const Tensor& sum =
          sums.emplace_back(loop.carry(zeros({DType::kFloat32, blocks_[i].shape()})));
      loop.set_next(sum, side_of(i).with_current(sum, side_of(i).current(sum) + terms[i]));
    }
    loop.finish();

    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = side_of(i).joined(convert(loop.last(sums[i]), in_[i].dtype()));
    return {axes_.by_head(sums[0]), sums[1], sums[2]};
  }

 private:
  const BlockPairs::Side& side_of(size_t operand) const {
    return operand == 0 ? pairs_.queries() : pairs_.keys();
  }

  Tensor of_queries(const Tensor& x) const {
    Axes innermost = {axes_.queries};
    if (x.shape().has(axes_.features)) innermost.push_back(axes_.features);
    return pairs_.queries().in_blocks(axes_.by_group(x), innermost);
  }

  ScoreBlock current_scores() const {
    const auto current = [&](size_t i) { return side_of(i).current(blocks_[i]); };
    return {axes_, current(0), current(1), current(2), pairs_.is_visible(), soft_cap_};
  }

  const Tensors& in_;
  GroupedAxes axes_;
  float soft_cap_;
  BlockPairs pairs_;
  Tensors blocks_;  // Of the query, the key and the value.
};

}  // namespace

Tensors skipping_attention(const Tensors& operands, const AttentionPattern& pattern,
                           const AttentionBlocks& blocks) {
  SkippingAttention attention(operands, pattern, blocks);
  return is_attention_gradient(operands) ? attention.backward() : attention.forward();
}

Tensors blocked_attention(const Tensors& operands, const AttentionPattern& pattern) {
  const std::optional<AttentionBlocks> blocks =
      skippable_blocks(operands[0].shape(), operands[1].shape(), pattern);
  return blocks ? skipping_attention(operands, pattern, *blocks)
                : attention_to_all_keys(operands, pattern);
}

}  // namespace weft::xla
