#include "weft/nn/mlp.h"

#include <numbers>

#include "weft/base/error.h"
#include "weft/graph/composites.h"
#include "weft/graph/ops.h"
#include "weft/nn/axes.h"
#include "weft/nn/layers.h"

namespace weft {
namespace {

Tensor apply(const std::string& name, const Tensor& x) {
  if (const std::optional<Gate> gate = gate_named(name)) return activate(*gate, x);
  if (name == "relu") return maximum(x, 0);
  if (name == "sigmoid") return sigmoid(x);
  if (name == "tanh") return tanh(x);
  if (name != "linear") fail("there is no activation '{}'", name);
  return x;
}

Tensor combine(const Strings& names, const Tensors& projections) {
  if (const std::optional<Gate> gate = gate_named(names[0]); gate && names.size() == 2) {
    return gated_activation(*gate, projections[0], apply(names[1], projections[1]));
  }
  Tensor product = apply(names[0], projections[0]);
  for (size_t i = 1; i < names.size(); ++i) product = product * apply(names[i], projections[i]);
  return product;
}

}  // namespace

std::optional<Gate> gate_named(const std::string& name) {
  if (name == "silu" || name == "swish") return Gate::kSilu;
  if (name == "gelu") return Gate::kGelu;
  return std::nullopt;
}

const Strings& activation_names() {
  static const Strings kNames = {"linear", "relu", "silu", "swish", "gelu", "sigmoid", "tanh"};
  return kNames;
}

// The tail is formula 7.1.26 of Abramowitz and Stegun.
Tensor exact_gelu(const Tensor& x) {
  const Tensor wide = widened(x);
  const Tensor is_negative = less(wide, 0);
  const Tensor t = 1 / (select(is_negative, -wide, wide) * (0.3275911 / std::numbers::sqrt2) + 1);
  Tensor series = t * 1.061405429;
  for (const double term : {-1.453152027, 1.421413741, -0.284496736, 0.254829592})
    series = (series + term) * t;
  const Tensor tail = series * exp(wide * wide * -0.5) * 0.5;
  return convert(wide * select(is_negative, tail, 1 - tail), x.dtype());
}

Tensor mlp(const Scope& scope, const Tensor& x, const MlpOptions& options) {
  const AttributedTo named = scope.naming();
  const WeightDim embed = {x.shape().dim(kEmbed), "embed"};
  const WeightDim width = {kMlp(options.width), "mlp"};
  Tensors projections;
  for (size_t i = 0; i < options.activations.size(); ++i) {
    const std::string name = options.activations.size() == 1 ? "wi" : "wi_" + std::to_string(i);
    Tensor projected = as_mlp_hidden(
        dense(scope / name, x, {embed}, {width}, Initializer::truncated_normal(embed.dim.size)));
    if (options.has_bias) projected = biased(scope / name, projected, {width});
    projections.push_back(checkpoint_name(checkpoint_name(projected, "mlp" + name), "mlpwi"));
  }
  const Tensor hidden = scope.dropout("hidden", combine(options.activations, projections));
  const Tensor output =
      checkpoint_name(as_residual(dense(scope / "wo", hidden, {width}, {embed},
                                        Initializer::truncated_normal(options.width))),
                      "mlpwo");
  return options.has_bias ? biased(scope / "wo", output, {embed}) : output;
}

}  // namespace weft
