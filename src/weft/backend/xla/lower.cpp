#include "weft/backend/xla/lower.h"

#include <algorithm>

#include "weft/backend/xla/cudnn/attention.h"
#include "weft/base/random.h"
#include "weft/graph/collectives.h"
#include "weft/graph/experts.h"
#include "weft/graph/node.h"
#include "weft/graph/ops.h"
#include "weft/graph/plain.h"

namespace weft::xla {

namespace {

// Moves whole vectors of features, where the plain definition would split the innermost axis,
// which accelerators store in tiles.
Tensor rotary_by_shifts(const op::Rotary& op, const Tensors& in) {
  constexpr Axis kHalves{"halves"};
  const Dim features = in[0].shape().back();
  const Dim pairs = in[1].shape().back();
  const Shape parts = op.interleaved ? Shape{pairs, kHalves(2)} : Shape{kHalves(2), pairs};
  const auto by_feature = [&](const Tensor& table) {
    return merge_axes(broadcast_to(table, table.shape().without(parts.axes()) + parts),
                      parts.axes(), features.axis);
  };
  const int64_t distance = op.interleaved ? 1 : pairs.size;
  const Dim rest = features.axis(features.size - distance);
  const Tensor& x = in[0];
  const Tensor later = resized(slice(x, rest, static_cast<double>(distance)), features);
  const Tensor earlier = update_slice(zeros(x.type()), features.axis, slice(x, rest, 0),
                                      static_cast<double>(distance));
  const Tensor is_second = by_feature(iota(kHalves(2)));
  const Tensor kept = x * by_feature(in[1]);
  const Tensor turned = select(is_second, earlier, -later) * by_feature(in[2]);
  return convert(op.inverse ? kept - turned : kept + turned, x.dtype());
}

// These two divide once a row, and leave XLA no float32 copy of x that is worth storing.
Tensor inverse_norm(const op::RmsNorm& op, const Tensor& x) {
  return 1 / sqrt(mean(widened(x) * x, x.shape().back().axis) + op.epsilon);
}

Tensors rms_norm_gradients(const op::RmsNorm& op, const Tensors& in) {
  const Tensor& x = in[0];
  const Axis features = x.shape().back().axis;
  const Tensor inverse = inverse_norm(op, x);
  const Tensor product = widened(in[2]) * x;
  const Tensor pull = mean(product * in[1], features) * inverse * inverse * inverse;
  return {convert(in[2] * inverse * in[1] - x * pull, x.dtype()),
          convert(sum(product * inverse, x.shape().without({features}).axes()), in[1].dtype())};
}

// The plain definition would move float32.
Tensor regrouped(const Tensors& in) {
  const Dim copies = in[1].shape()[0];
  const Tensor rows = take(in[0], in[0].shape()[0].axis, in[1]);
  return copies.size == 1 ? split_axis(rows, copies.axis, {}) : sum(rows, {copies.axis});
}

// Most keys follow from the seed and names alone, and are much quicker to make than to compile.
Tensor known_key(const op::Constant& key, const op::Constant& data) {
  const auto word = [](double value) { return static_cast<uint32_t>(static_cast<int32_t>(value)); };
  const RandomKey folded =
      fold_in(RandomKey{word(key.values[0]), word(key.values[1])}, word(data.values[0]));
  return random_key(uint64_t{folded[1]} << 32 | folded[0]);
}

// An attention and its gradient are one use.
void note_use(std::vector<AttentionTypes>& uses, AttentionTypes types, bool pulls_logsumexp) {
  auto use = std::ranges::find_if(uses, [&](AttentionTypes known) {
    known.pulls_logsumexp = false;
    return known == types;
  });
  if (use == uses.end()) use = uses.insert(use, std::move(types));
  if (pulls_logsumexp) use->pulls_logsumexp = true;
}

Tensors lower_attention(const Node& node, const Tensors& in, const AttentionPattern& pattern,
                        const RowSplit& split, const AttentionMethod& method, Lowered& lowered) {
  AttentionTypes types = {in[0].type(), in[1].type(), in[2].shape()[3].size, pattern};
  if (method.kernel == AttentionKernel::kCudnn) types.split = split;
  const std::string fallback = fallback_notice(types, method);
  if (!fallback.empty() && !contains(lowered.fallbacks, fallback))
    lowered.fallbacks.push_back(fallback);
  if (!fallback.empty() || method.kernel == AttentionKernel::kNone)
    return blocked_attention(in, pattern);
  if (method.kernel == AttentionKernel::kMosaic && method.is_left_whole) return emit(node.op, in);
  note_use(lowered.kernel_uses, types, pulls_logsumexps(in));
  return method.kernel == AttentionKernel::kCudnn ? cudnn_attention(in, pattern, split, method)
                                                  : mosaic_attention(in, method, pattern);
}

Tensors lower_node(const Node& node, const Tensors& in, const AttentionMethod& method,
                   Lowered& lowered) {
  if (node.is<op::FoldIn>()) {
    const auto* key = in[0].node().as<op::Constant>();
    const auto* data = in[1].node().as<op::Constant>();
    if (key != nullptr && data != nullptr) return {known_key(*key, *data)};
  }

  if (const auto* forward = node.as<op::Attention>())
    return lower_attention(node, in, forward->pattern, forward->split, method, lowered);
  if (const auto* backward = node.as<op::AttentionGrad>())
    return lower_attention(node, in, backward->pattern, backward->split, method, lowered);
  if (node.is<op::Regroup>()) return {regrouped(in)};
  if (node.is<op::GroupedDot, op::GroupedOuter>()) return emit(node.op, in);
  if (const auto* loss = node.as<op::CrossEntropy>()) return tiled_cross_entropy(*loss, in);
  if (const auto* rotary = node.as<op::Rotary>()) return {rotary_by_shifts(*rotary, in)};
  if (const auto* norm = node.as<op::RmsNorm>())
    return {convert(in[0] * inverse_norm(*norm, in[0]) * in[1], in[0].dtype())};
  if (const auto* norm = node.as<op::RmsNormGrad>()) return rms_norm_gradients(norm->forward, in);
  return plain_definition(node.op, in);
}

}  // namespace

Lowered lower(const Program& program, const AttentionMethod& method) {
  Lowered lowered = {program};
  const auto rewrite = [&](const Node& node, const Tensors& inputs) {
    Tensors results = lower_node(node, inputs, method, lowered);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = broadcast_to(results[i], node.types[i].shape);
    return results;
  };
  const Function function =
      with_experts_dispatched(program.function(), {.has_grouped_matmul = false});
  lowered.program = program.with_outputs(rewrite_all(function, rewrite).outputs);
  return lowered;
}

}  // namespace weft::xla
