#include "weft/graph/composites.h"

#include "weft/graph/node.h"
#include "weft/graph/ops.h"

// Each function puts its operands' axes in the order that node.h states for the operation.
namespace weft {

Tensor rms_norm(const Tensor& x, const Tensor& scale, float epsilon, Where where) {
  return emit(op::RmsNorm{{}, epsilon}, {move_last(x, scale.shape().axes(), where), scale},
              where)[0];
}

Tensor rotary(const Tensor& x, Axis heads, Axis features, const RotaryTable& table, Where where) {
  const Tensor arranged = move_last(x, {heads, features}, where);
  const Shape table_shape =
      arranged.shape().without({heads, features}) + Shape{table.cos.shape().dim(table.pairs)};
  return emit(op::Rotary{{}, table.interleaved, false},
              {arranged, broadcast_to(table.cos, table_shape, where),
               broadcast_to(table.sin, table_shape, where)},
              where)[0];
}

Tensor activate(Gate gate, const Tensor& x) {
  return x * sigmoid(gate == Gate::kSilu ? x : x * (kGeluLinear + kGeluCubic * x * x));
}

Tensor gated_activation(Gate gate, const Tensor& x, const Tensor& up, Where where) {
  return emit(op::GatedActivation{{}, gate}, {x, broadcast_to(up, x.shape(), where)}, where)[0];
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const SegmentsAndPositions& query_places, const SegmentsAndPositions& key_places,
                 const AttentionAxes& axes, Where where) {
  return attention(query, key, value, query_places, key_places, axes, AttentionPattern(), where)
      .context;
}

Attended attention(const Tensor& query, const Tensor& key, const Tensor& value,
                   const SegmentsAndPositions& query_places, const SegmentsAndPositions& key_places,
                   const AttentionAxes& axes, const AttentionPattern& pattern, Where where) {
  const Axes key_axes = {axes.batch, axes.kv_length, axes.kv_heads, axes.features};
  Tensors operands = {move_last(query, {axes.batch, axes.length, axes.heads, axes.features}, where),
                      move_last(key, key_axes, where), move_last(value, key_axes, where)};
  const auto add_places = [&](const SegmentsAndPositions& places, const Tensor& of) {
    const Shape tokens = {of.shape()[0], of.shape()[1]};
    operands.push_back(broadcast_to(places.segments, tokens, where));
    operands.push_back(broadcast_to(places.positions, tokens, where));
  };
  add_places(query_places, Tensor(operands[0]));
  add_places(key_places, Tensor(operands[1]));
  const Tensors results = emit(op::Attention{{}, {}, pattern}, std::move(operands), where);
  return {results[0], results[1]};
}

Tensor earliest_visible(const AttentionPattern& pattern, const Tensor& positions) {
  Tensor earliest = pattern.chunk > 0 ? positions - remainder(positions, pattern.chunk)
                                      : scalar(0, DType::kInt32);
  if (pattern.window == 0) return earliest;
  return maximum(earliest, positions - static_cast<double>(pattern.window - 1));
}

Tensor sees(const SegmentsAndPositions& queries, const SegmentsAndPositions& keys,
            const AttentionPattern& pattern) {
  Tensor is_causal = equal(select(queries.segments, queries.segments, -1), keys.segments) *
                     logical_not(less(queries.positions, keys.positions));
  if (!pattern.is_local()) return is_causal;
  return is_causal *
         logical_not(less(keys.positions, earliest_visible(pattern, queries.positions)));
}

namespace {

Tensors emit_cross_entropy(const Tensor& x, const Tensor& projection, Axis embed,
                           const Tensor& targets, const Tensor& weights,
                           const CrossEntropyOptions& options, bool is_by_token, Where where) {
  const Shape tokens = x.shape().without({embed});
  return emit(op::CrossEntropy{.z_loss = options.z_loss,
                               .min_tiles = options.min_tiles,
                               .with_gradients = false,
                               .whole_vocab = projection.shape().without({embed}).elements(),
                               .soft_cap = options.soft_cap,
                               .is_by_token = is_by_token},
              {move_last(x, {embed}, where), projection, broadcast_to(targets, tokens, where),
               stop_gradient(broadcast_to(weights, tokens, where))},
              where);
}

}  // namespace

CrossEntropyLoss cross_entropy(const Tensor& x, const Tensor& projection, Axis embed,
                               const Tensor& targets, const Tensor& weights,
                               const CrossEntropyOptions& options, Where where) {
  const Tensors results =
      emit_cross_entropy(x, projection, embed, targets, weights, options, false, where);
  return {results[0], stop_gradient(results[1])};
}

Tensor token_log_probs(const Tensor& x, const Tensor& projection, Axis embed, const Tensor& targets,
                       const Tensor& mask, const CrossEntropyOptions& options, Where where) {
  return -emit_cross_entropy(x, projection, embed, targets, mask,
                             {0, options.min_tiles, options.soft_cap}, true, where)[0];
}

Tensor sum_of_squares(const Tensor& x) { return emit(op::SumOfSquares{}, {x})[0]; }

AdamResult adam_update(const AdamState& state, const Tensor& gradient, const AdamScalars& scalars,
                       const AdamConstants& constants, Where where) {
  const Tensors results =
      emit(op::AdamUpdate{{}, constants.epsilon, constants.epsilon_root, constants.weight_decay},
           {state.parameter, broadcast_to(gradient, state.parameter.shape(), where), state.mu,
            state.nu, scalars.gradient_scale, scalars.beta1, scalars.beta2, scalars.mu_scale,
            scalars.nu_scale, scalars.learning_rate},
           where);
  return {{results[0], results[1], results[2]}, results[3]};
}

}  // namespace weft
