#include "weft/nn/layers.h"

#include "weft/graph/collectives.h"
#include "weft/graph/quantized.h"
#include "weft/nn/adapters.h"
#include "weft/nn/mixed_adapters.h"

namespace weft {
namespace {

constexpr Dim kRecentSteps = Axis{"recent_steps"}(1024);

Axes axes_of(const WeightShape& shape) {
  Axes axes;
  for (const WeightDim& named : shape) axes.push_back(named.dim.axis);
  return axes;
}

Tensor kernel(const Scope& scope, const WeightShape& from, WeightShape to, Initializer initializer,
              WeightUse use) {
  use.inputs = axes_of(from);
  if (use.outputs.empty()) use.outputs = axes_of(to);
  to.insert(to.begin(), from.begin(), from.end());
  return scope.parameter("kernel", to, initializer, std::move(use));
}

}  // namespace

Tensor rounded_dot(const Scope& scope, const Tensor& x, const Tensor& weights, const Axes& axes,
                   Where where) {
  if (scope.precision().reports_inputs)
    scope.report(kInputReport, "kernel", move_last(widened(x), axes));
  const std::optional<MatmulRounding>& rounding = scope.precision().matmuls;
  if (!rounding) return dot(x, weights, axes, where);
  Tensors operands = {convert(x, weights.dtype()), weights};
  if (rounding->is_delayed) {
    const Tensor history = scope.parameter(kRangesName, {{kRecentSteps, ""}, {kRangedTensors, ""}},
                                           Initializer::zeros(), {WeightUse::Kind::kRanges});
    // The gradient, which is this step's ranges, goes to the newest entry.
    const Tensor newest = pick(history, kRecentSteps.axis, 0);
    operands.push_back(max(stop_gradient(history), {kRecentSteps.axis}) +
                       (newest - stop_gradient(newest)));
  } else if (const std::vector<double>& bounds = scope.precision().bounds; !bounds.empty()) {
    operands.push_back(constant({DType::kFloat32, {kBoundedOperands}}, bounds));
  }
  return emit(op::QuantizedDot{{}, axes, *rounding}, operands, where)[0];
}

Tensor advanced_history(const Tensor& history, const Tensor& gradient) {
  const Axis steps = kRecentSteps.axis;
  // A pipeline gives each microbatch's ranges in an entry of their own.
  const Tensor newest =
      broadcast_to(max(gradient, {steps}), gradient.shape().replaced(steps, {steps(1)}));
  return concatenate({newest, slice(history, steps(kRecentSteps.size - 1), 0)}, steps);
}

Tensor dense(const Scope& scope, const Tensor& x, const WeightShape& from, const WeightShape& to,
             Initializer initializer, Where where) {
  return dense(scope, x, from, to, initializer,
               WeightUse{.kind = WeightUse::Kind::kMatrix, .multiplied = 1}, where);
}

Tensor dense(const Scope& scope, const Tensor& x, const WeightShape& from, const WeightShape& to,
             Initializer initializer, WeightUse use, Where where) {
  const AttributedTo named = scope.naming();
  const Tensor weight = kernel(scope, from, to, initializer, std::move(use));
  Tensor y = rounded_dot(scope, x, weight, axes_of(from), where);
  if (const std::optional<RowAdapters> mixed = RowAdapters::of(scope))
    y = y + mixed->added(x, axes_of(from), weight.shape().without(axes_of(from)));
  const std::optional<LayerAdapter> adapter = LayerAdapter::of(scope, "kernel", weight, from, to);
  return adapter ? adapter->applied(x, y, where) : y;
}

Tensor adapted_kernel(const Scope& scope, const WeightShape& from, const WeightShape& to,
                      Initializer initializer, WeightUse use) {
  const Tensor weight = kernel(scope, from, to, initializer, std::move(use));
  const std::optional<LayerAdapter> adapter = LayerAdapter::of(scope, "kernel", weight, from, to);
  return adapter ? adapter->merged() : weight;
}

Tensor biased(const Scope& scope, const Tensor& x, const WeightShape& shape) {
  return convert(x + scope.parameter("bias", shape, Initializer::zeros()), x.dtype());
}

Tensor scaled(const Tensor& x, const Operand& factor) {
  return !factor.tensor && factor.number == 1 ? x : convert(widened(x) * factor, x.dtype());
}

Tensor norm(const Scope& scope, const Tensor& x, float epsilon) {
  return norm(scope, x, NormOptions{epsilon});
}

Tensor norm(const Scope& scope, const Tensor& x, const NormOptions& options, Axis axis) {
  const AttributedTo named = scope.naming();
  const WeightShape shape = {{x.shape().dim(axis), "norm"}};
  if (options.kind == NormOptions::Kind::kRms)
    return rms_norm(x, scope.parameter("scale", shape, Initializer::ones()), options.epsilon);
  const Tensor scale = options.kind == NormOptions::Kind::kPlainLayer
                           ? scope.parameter("scale", shape, Initializer::ones())
                           : scope.parameter("scale", shape, Initializer::zeros()) + 1;
  if (options.kind == NormOptions::Kind::kRmsAroundOne) return rms_norm(x, scale, options.epsilon);
  const Tensor centred = x - mean(widened(x), axis);
  return convert(biased(scope, rms_norm(centred, scale, options.epsilon), shape), x.dtype());
}

Tensor as_residual(const Tensor& x) {
  return with_logical_axes(x, {{kBatch, "activation_batch"},
                               {kLength, "activation_norm_length"},
                               {kEmbed, "activation_embed"}});
}

Tensor as_mlp_hidden(const Tensor& x) {
  return with_logical_axes(
      x, {{kBatch, "activation_batch"}, {kLength, "activation_length"}, {kMlp, "activation_mlp"}});
}

// MaxText's versions have different names for the same axes.
Tensor as_heads(const Tensor& x, Axis heads) {
  return with_logical_axes(
      x, {{kBatch, "activation_batch_attn|activation_batch"},
          {kLength, "activation_length_attn|activation_attn_length|activation_length"},
          {heads, heads == kKvHeads ? "activation_kv_heads" : "activation_heads"}});
}

Tensor as_tokens(const Tensor& x) {
  return with_logical_axes(x, {{kBatch, "activation_batch"}, {kLength, "activation_norm_length"}});
}

Tensor later_in_document(const Tensor& x, const Tensor& segments, int64_t distance) {
  const Dim length = x.shape().dim(kLength);
  if (distance >= length.size) return zeros(x.type());
  const auto later = [&](const Tensor& values) {
    return resized(slice(values, kLength(length.size - distance), static_cast<double>(distance)),
                   length);
  };
  return select(equal(later(segments), segments) * less(0, segments), later(x), 0);
}

}  // namespace weft
