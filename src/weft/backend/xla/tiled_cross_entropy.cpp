#include "weft/backend/xla/lower.h"

#include <algorithm>
#include <limits>

#include "weft/backend/xla/tiles.h"

namespace weft::xla {
namespace {

constexpr Axis kTokens{"tokens"};

// Each tile reads and writes the projection's whole gradient, which takes about as long as
// multiplying a thousand tokens. So tiles are large, and a multiple of the matrix units' size.
int64_t tile_size(int64_t tokens, int64_t vocab, int64_t min_tiles) {
  constexpr int64_t kMaxLogits = int64_t{1} << 28;
  constexpr int64_t kUnit = 256;
  const int64_t most = std::min(ceil_div(tokens, min_tiles), std::max(kUnit, kMaxLogits / vocab));
  if (most >= tokens || most < kUnit) return most;
  const int64_t even = ceil_div(tokens, ceil_div(tokens, most / kUnit * kUnit));
  return ceil_div(even, kUnit) * kUnit;
}

Tensor logsumexp_along(const Tensor& x, Axis axis, bool is_online) {
  if (is_online) return emit(op::Reduce{op::Reduce::Kind::kLogSumExp, {axis}}, {x})[0];
  const Tensor peak = max(x, {axis});
  return peak + log(sum(exp(x - peak), {axis}));
}

}  // namespace

Tensors tiled_cross_entropy(const op::CrossEntropy& op, const Tensors& operands) {
  constexpr Axis kMembers{"members"};
  const Dim embed = operands[0].shape().back();
  const Tensor& projection = operands[1];
  const Dim vocab = projection.shape().without({embed.axis})[0];
  const Dim tokens = kTokens(operands[2].shape().elements());
  const DeviceGroup& group = op.vocab_group;
  const Tensor ids = iota(vocab) + device_index(group) * static_cast<double>(vocab.size);

  Tiles tiles(tokens, tile_size(tokens.size, vocab.size, op.min_tiles));
  const auto tile_of = [&](int operand, const Shape& rest) {
    return tiles.part_of(emit(op::Reshape{Shape{tokens} + rest}, {operands[operand]})[0]);
  };
  const Tensor x = tile_of(0, {embed});
  const Tensor weights = tile_of(3, {});
  const Tensor is_target = equal(tile_of(2, {}), ids);
  // Training stores the logits in their operands' type, as MaxText does, and widens them as it
  // reads them. Scores are compared with one another, so they keep every bit.
  const Tensor stored =
      op.with_gradients ? dot(x, projection, embed.axis) : wide_dot(x, projection, {embed.axis});
  const Tensor capped = soft_capped(widened(stored), op.soft_cap);
  Tensor logits = capped;
  if (vocab.size * group.size() != op.whole_vocab)
    logits = select(less(ids, static_cast<double>(op.whole_vocab)), logits,
                    std::numeric_limits<float>::lowest());

  Tensor logsumexp = logsumexp_along(logits, vocab.axis, op.has_online_softmax);
  if (group.size() > 1) {
    const Tensor own = broadcast_to(logsumexp, Shape{kMembers(1)} + logsumexp.shape());
    logsumexp = logsumexp_along(all_gather(own, kMembers(group.size()), group), kMembers, false);
  }
  const Tensor target_logit = all_reduce(sum(select(is_target, logits, 0), {vocab.axis}), group);
  const Tensor z_loss = op.z_loss * logsumexp * logsumexp;
  const Tensor by_token = weights * (logsumexp - target_logit + z_loss);
  const Tensors losses = {sum_all(by_token), sum_all(weights * z_loss)};
  const auto like = [&](int operand, const Tensor& flat) {
    return emit(op::Reshape{operands[operand].shape()}, {flat})[0];
  };
  if (op.is_by_token) {
    const Tensors results = tiles.finish({losses[1]}, {by_token});
    return {like(3, results[1]), results[0]};
  }
  if (!op.with_gradients) return tiles.finish(losses, {});

  Tensor slope =
      weights * (exp(logits - logsumexp) * (1 + 2 * op.z_loss * logsumexp) - to_float(is_target));
  if (op.soft_cap > 0) slope = slope * (1 - capped * capped * (1 / (op.soft_cap * op.soft_cap)));
  slope = convert(slope, x.dtype());
  if (op.skips_projection) {
    const Tensors results = tiles.finish(losses, {dot(slope, projection, vocab.axis)});
    return {results[0], results[1], like(0, results[2])};
  }
  const Tensor outer = projection.shape()[0] == embed ? wide_dot(x, slope, {kTokens})
                                                      : wide_dot(slope, x, {kTokens});
  const Tensors results =
      tiles.finish({losses[0], losses[1], outer}, {dot(slope, projection, vocab.axis)});
  return {results[0], results[1], like(0, results[3]), convert(results[2], projection.dtype())};
}

}  // namespace weft::xla
