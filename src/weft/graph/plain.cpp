#include "weft/graph/plain.h"

#include <limits>
#include <type_traits>

#include "weft/graph/autodiff.h"
#include "weft/graph/collectives.h"
#include "weft/graph/composites.h"
#include "weft/graph/experts.h"
#include "weft/graph/ops.h"
#include "weft/graph/packed.h"
#include "weft/graph/quantized.h"
#include "weft/graph/type_rules.h"

namespace weft {
namespace {

constexpr Axis kGroup{"plain_group"};
constexpr Axis kHalves{"plain_halves"};

using Definition = std::function<Tensor(const Tensors&)>;

Definition plain(const Op& composite) {
  return [composite](const Tensors& operands) { return plain_definition(composite, operands)[0]; };
}

// The gradients of the first `count` operands, found by differentiating `forward`, so that no
// formula is shared with the kernels that this checks.
Tensors plain_gradients(const Definition& forward, const Tensors& operands, int count,
                        const Tensor& cotangent) {
  Function derivative;
  for (const Tensor& operand : operands) derivative.inputs.push_back(input("", operand.type()));
  const Tensors wanted(derivative.inputs.begin(), derivative.inputs.begin() + count);
  const Linearized linear = linearize({forward(derivative.inputs)}, wanted);
  derivative.inputs.push_back(input("", cotangent.type()));
  derivative.outputs = linear.pullback({derivative.inputs.back()});
  Tensors arguments = operands;
  arguments.push_back(cotangent);
  return call(derivative, arguments);
}

Tensors define(const op::RmsNorm& op, const Tensors& in) {
  const Tensor& x = in[0];
  return {x / sqrt(mean(x * x, x.shape().back().axis) + op.epsilon) * in[1]};
}

Tensors define(const op::Rotary& op, const Tensors& in) {
  const Axis features = in[0].shape().back().axis;
  const Dim pairs = in[1].shape().back();
  const Shape parts = op.interleaved ? Shape{pairs, kHalves(2)} : Shape{kHalves(2), pairs};
  const Tensor x = split_axis(in[0], features, parts);
  const Tensor first = pick(x, kHalves, 0);
  const Tensor second = pick(x, kHalves, 1);
  const Tensor& cosine = in[1];
  const Tensor sine = op.inverse ? -in[2] : in[2];
  const Tensor rotated = select(equal(iota(kHalves(2)), 0), first * cosine - second * sine,
                                second * cosine + first * sine);
  return {merge_axes(rotated, parts.axes(), features)};
}

Tensors define(const op::GatedActivation& op, const Tensors& in) {
  return {activate(op.gate, in[0]) * in[1]};
}

Tensors define(const OneOf<op::RmsNormGrad, op::GatedActivationGrad> auto& op, const Tensors& in) {
  return plain_gradients(plain(op.forward), {in[0], in[1]}, 2, in[2]);
}

Tensors define(const op::Attention& op, const Tensors& in) {
  const Dim heads = in[0].shape()[2];
  const Axis features = in[0].shape()[3].axis;
  const Axis keys = in[1].shape()[1].axis;
  const Dim kv_heads = in[1].shape()[2];
  const Shape grouped = {kv_heads, kGroup(heads.size / kv_heads.size)};

  const Tensor visible =
      sees({in[3], in[4]}, {in[5], in[6]}, op.pattern) * logical_not(equal(in[3], 0));
  const Tensor scores = soft_capped(dot(split_axis(in[0], heads.axis, grouped), in[1], features),
                                    op.pattern.soft_cap);
  const Tensor sees_any = max(visible, {keys});
  const Tensor masked = select(visible, scores, -std::numeric_limits<double>::infinity());
  const Tensor peak = stop_gradient(select(sees_any, max(masked, {keys}), 0));
  const Tensor weights = exp(masked - peak);
  const Tensor total = select(sees_any, sum(weights, {keys}), 1);
  return {
      merge_axes(dot(weights / total, in[2], keys), grouped.axes(), heads.axis),
      merge_axes(select(sees_any, peak + log(total), kSeesNothing), grouped.axes(), heads.axis)};
}

// The given results may be over more keys than these. These keys then pull the context toward their
// own result, by their share of the softmax.
Tensors define(const op::AttentionGrad& op, const Tensors& in) {
  const auto pull = [&](const Tensors& given) {
    const Tensors own = plain_definition(op::Attention{{}, {}, op.pattern},
                                         Tensors(given.begin(), given.begin() + 7));
    const Tensor gain = sum((own[0] - given[7]) * given[9], {own[0].shape().back().axis});
    return sum_all((given.size() > 10 ? gain + given[10] : gain) * exp(own[1] - given[8]));
  };
  return plain_gradients(pull, in, 3, scalar(1));
}

Tensors define(const op::CrossEntropy& op, const Tensors& in) {
  const Axis embed = in[0].shape().back().axis;
  const Dim vocab = in[1].shape().without({embed})[0];
  const DeviceGroup& group = op.vocab_group;
  const Tensor tokens = iota(vocab) + device_index(group) * static_cast<double>(vocab.size);
  const Tensor logits = select(less(tokens, static_cast<double>(op.whole_vocab)),
                               soft_capped(dot(in[0], in[1], embed), op.soft_cap),
                               -std::numeric_limits<double>::infinity());
  const Tensor own_peak = stop_gradient(max(logits, {vocab.axis}));
  const Tensor peak = max(all_gather(broadcast_to(own_peak, own_peak.shape() + Shape{kGroup(1)}),
                                     kGroup(group.size()), group),
                          {kGroup});
  const auto total = [&](const Tensor& terms) {
    return all_reduce(sum(terms, {vocab.axis}), group);
  };
  const Tensor logsumexp = peak + log(total(exp(logits - peak)));
  const Tensor target_logit = total(select(equal(in[2], tokens), logits, 0));
  const Tensor z_loss = op.z_loss * logsumexp * logsumexp;
  const Tensor losses = in[3] * (logsumexp - target_logit + z_loss);
  Tensors results = {op.is_by_token ? losses : sum_all(losses), sum_all(in[3] * z_loss)};
  if (op.with_gradients) {
    op::CrossEntropy forward = op;
    forward.with_gradients = false;
    for (const Tensor& gradient : plain_gradients(plain(forward), in, op.gradients(), scalar(1))) {
      results.push_back(gradient);
    }
  }
  return results;
}

Tensors define(const op::Regroup& /*op*/, const Tensors& in) {
  return {sum(take(in[0], in[0].shape()[0].axis, in[1]), {in[1].shape()[0].axis})};
}

// Each row once for every group, and zeros in all but its own.
Tensor by_group(const Tensor& rows, const Tensor& sizes) {
  const Tensor ends = running_sum(sizes, sizes.shape()[0].axis);
  const Tensor row = iota(rows.shape()[0]);
  return select(less(row, ends) - less(row, ends - sizes), rows, 0);
}

Tensors define(const op::GroupedDot& /*op*/, const Tensors& in) {
  return {dot(by_group(in[0], in[2]), in[1], {in[2].shape()[0].axis, in[0].shape()[1].axis})};
}

Tensors define(const op::GroupedOuter& /*op*/, const Tensors& in) {
  return {dot(by_group(in[0], in[2]), in[1], in[0].shape()[0].axis)};
}

// Every expert works on every token.
Tensors define(const op::Experts& op, const Tensors& in) {
  const Dim experts = in[3].shape()[0];
  const Axis embed = in[0].shape()[2].axis;
  const Axis picks = in[1].shape()[2].axis;
  const Tensor is_chosen = equal(in[1], iota(experts) + 1);
  const Tensor weights = sum(select(is_chosen, in[2], 0), {picks});
  const auto project = [&](int kernel) {
    const Tensor y = dot(op.weighs_inputs ? in[0] * weights : in[0], in[kernel], embed);
    return in.size() > 6 ? y + in[kernel + 3] : y;
  };
  const Tensor hidden = expert_unit(op.unit, project(3), project(4));
  return {dot(hidden * (op.weighs_inputs ? to_float(max(is_chosen, {picks})) : weights), in[5],
              {experts.axis, in[5].shape()[1].axis})};
}

Tensors define(const op::QuantizedDot& op, const Tensors& in) {
  return linearize_quantized_dot(op, in).outputs;
}

Tensors define(const op::Unpack& op, const Tensors& in) { return {plain_unpack(op, in[0])}; }

Tensors define(const op::Screen& op, const Tensors& in) { return {zeros(infer_types(op, in)[0])}; }

Tensors define(const op::ScreenedDot& op, const Tensors& in) {
  return emit(op::Dot{.axes = {in[0].shape().back().axis}, .has_fixed_order = true},
              {in[0], plain_unpack(op.matrix, in[1])});
}

Tensors define(const op::CacheWrite& op, const Tensors& in) { return {plain_cache_write(op, in)}; }
Tensors define(const op::CacheRead& op, const Tensors& in) { return {plain_cache_read(op, in)}; }

Tensors define(const op::SumOfSquares& /*op*/, const Tensors& in) {
  return {sum_all(in[0] * in[0])};
}

Tensors define(const op::AdamUpdate& op, const Tensors& in) {
  const AdamScalars scalars = {in[4], in[5], in[6], in[7], in[8], in[9]};
  const Tensor gradient = in[1] * scalars.gradient_scale;
  const Tensor mu = scalars.beta1 * in[2] + (1 - scalars.beta1) * gradient;
  const Tensor nu = scalars.beta2 * in[3] + (1 - scalars.beta2) * gradient * gradient;
  const Tensor direction =
      mu * scalars.mu_scale / (sqrt(nu * scalars.nu_scale + op.epsilon_root) + op.epsilon);
  const Tensor parameter = in[0] - scalars.learning_rate * (direction + op.weight_decay * in[0]);
  return {parameter, mu, nu, sum_all(parameter * parameter)};
}

}  // namespace

Tensors plain_definition(const Op& composite, const Tensors& inputs) {
  const Tensors declared = emit(composite, inputs);
  Tensors results = std::visit(
      [&]<typename Kind>(const Kind& kind) {
        if constexpr (std::is_base_of_v<op::Composite, Kind>) {
          Tensors operands = inputs;
          // A KV cache's pool keeps its type, or else all of it would be converted.
          constexpr size_t kKept = OneOf<Kind, op::CacheWrite, op::CacheRead> ? 1 : 0;
          for (Tensor& operand : std::span(operands).subspan(kKept)) operand = widened(operand);
          return define(kind, operands);
        } else {
          return Tensors(declared);
        }
      },
      composite);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = broadcast_to(convert(results[i], declared[i].dtype()), declared[i].shape());
  }
  return results;
}

Function without_composites(const Function& function) {
  return rewrite_all(function, [](const Node& node, const Tensors& inputs) {
    return plain_definition(node.op, inputs);
  });
}

}  // namespace weft
