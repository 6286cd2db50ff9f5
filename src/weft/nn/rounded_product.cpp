#include "weft/nn/rounded_product.h"

#include "weft/graph/ops.h"
#include "weft/graph/quantized.h"

namespace weft {
namespace {

constexpr Dim kRecentSteps = Axis{"recent_steps"}(1024);

}  // namespace

Tensor rounded_dot(const Scope& scope, const Tensor& x, const Tensor& weights, const Axes& axes,
                   Where where) {
  if (scope.precision().reports_inputs)
    scope.report(kInputReport, "kernel", move_last(widened(x), axes));
  const std::optional<ProductRounding>& rounding = scope.precision().products;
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

}  // namespace weft
