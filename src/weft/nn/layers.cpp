#include "weft/nn/layers.h"

#include <fmt/format.h>
#include "weft/graph/collectives.h"
#include "weft/nn/rounded_product.h"

namespace weft {
namespace {

Axes axes_of(const WeightShape& shape) {
  Axes axes;
  for (const WeightDim& named : shape) axes.push_back(named.dim.axis);
  return axes;
}

constexpr Axis kRank{"lora_rank"};

Tensor kernel(const Scope& scope, const WeightShape& from, WeightShape to, Initializer initializer,
              WeightUse use) {
  use.inputs = axes_of(from);
  if (use.outputs.empty()) use.outputs = axes_of(to);
  to.insert(to.begin(), from.begin(), from.end());
  return scope.parameter("kernel", to, initializer, std::move(use));
}

// Both are small, so every device holds them whole. The second starts as zeros.
std::pair<Tensor, Tensor> adapter_factors(const Scope& scope, const WeightShape& from,
                                          WeightShape up) {
  const WeightDim rank = {kRank(scope.adapters()->rank), ""};
  WeightShape down;
  int64_t fan_in = 1;
  for (const WeightDim& named : from)
    fan_in *= down.emplace_back(WeightDim{named.dim, ""}).dim.size;
  for (WeightDim& named : up) named = {named.dim, ""};
  up.insert(up.begin(), rank);
  down.push_back(rank);
  const WeightUse use = {.kind = WeightUse::Kind::kAdapter, .multiplied = 1};
  return {scope.parameter(fmt::format("kernel{}", kAdapterDown), down,
                          Initializer::he_uniform(fan_in), use),
          scope.parameter(fmt::format("kernel{}", kAdapterUp), up, Initializer::zeros(), use)};
}

}  // namespace

Tensor dense(const Scope& scope, const Tensor& x, const WeightShape& from, WeightShape to,
             Initializer initializer, Where where) {
  return dense(scope, x, from, std::move(to), initializer,
               WeightUse{.kind = WeightUse::Kind::kMatrix, .multiplied = 1}, where);
}

Tensor dense(const Scope& scope, const Tensor& x, const WeightShape& from, WeightShape to,
             Initializer initializer, WeightUse use, Where where) {
  const AttributedTo named = scope.naming();
  Tensor y = rounded_dot(scope, x, kernel(scope, from, to, initializer, std::move(use)),
                         axes_of(from), where);
  const Adapters* adapters = scope.adapters();
  if (adapters == nullptr) return y;
  const auto [down, up] = adapter_factors(scope, from, std::move(to));
  const Tensor narrow =
      keepable(scaled(dot(x, down, axes_of(from), where), adapters->scale), kAlwaysKept);
  return y + dot(narrow, up, kRank, where);
}

Tensor adapted_kernel(const Scope& scope, const WeightShape& from, const WeightShape& to,
                      Initializer initializer, WeightUse use) {
  Tensor own = kernel(scope, from, to, initializer, std::move(use));
  const Adapters* adapters = scope.adapters();
  if (adapters == nullptr) return own;
  const auto [down, up] = adapter_factors(scope, from, to);
  return own + dot(scaled(down, adapters->scale), up, kRank);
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
