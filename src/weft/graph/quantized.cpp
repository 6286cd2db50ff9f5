#include "weft/graph/quantized.h"

#include <cmath>

#include "weft/graph/collectives.h"
#include "weft/graph/ops.h"
#include "weft/graph/type_rules.h"

namespace weft {
namespace {

Tensor mapped(Fn fn, const Tensor& x) { return emit(op::Elementwise{fn}, {x})[0]; }

// To so many bits after that of `binade`. Adding a large number rounds the rest away, to even.
Tensor with_fraction_bits(const Tensor& x, const Tensor& binade, int bits) {
  constexpr int kFloat32Bits = 23;
  const Tensor large = binade * std::ldexp(1.5, kFloat32Bits - bits);
  return (x + large) - large;
}

// As if scaled by a power of two that leaves no value out of the format's range.
Tensor with_precision_of(NumberFormat format, const Tensor& x) {
  const Tensor wide = widened(x);
  return convert(
      with_fraction_bits(wide, mapped(Fn::kBinade, wide), facts_of(format).fraction_bits),
      x.dtype());
}

Tensor rounded_to(NumberFormat format, const Tensor& x) {
  const FormatFacts facts = facts_of(format);
  // A vector's largest element falls on a tie, so with -128 its last bit would decide its code.
  const Tensor within = maximum(minimum(x, facts.largest), -facts.largest);
  if (is_integer(format)) return mapped(Fn::kRound, within);
  return with_fraction_bits(
      within, maximum(mapped(Fn::kBinade, within), std::ldexp(1, facts.least_exponent)),
      facts.fraction_bits);
}

Tensor largest_among(const Tensor& own, const DeviceGroup& group) {
  constexpr Axis kMembers{"members"};
  if (group.size() == 1) return own;
  const Tensor one = broadcast_to(own, Shape{kMembers(1)} + own.shape());
  return max(all_gather(one, kMembers(group.size()), group), {kMembers});
}

Tensor largest_size(const Tensor& x, const Axes& axes) { return max(maximum(x, -x), axes); }

Quantized within_range(const Tensor& x, const Tensor& range, NumberFormat format,
                       bool by_powers_of_two = false) {
  constexpr double kLeastScale = 0x1p-63;  // The root of the least normal float.
  const Tensor fitting = range / (facts_of(format).largest + (is_integer(format) ? 0.5 : 0));
  const Tensor scale = select(less(fitting, kLeastScale), 1,
                              by_powers_of_two ? mapped(Fn::kBinade, fitting) * 2 : fitting);
  return {rounded_to(format, by_powers_of_two ? x * (1 / scale) : x / scale), scale};
}

// No kernel takes narrow groups, so the operands keep their type and need no scales. The weights
// come rounded.
Linearized linearize_grouped(const op::QuantizedDot& op, const Tensors& in) {
  const Tensors factors = {with_precision_of(op.rounding.operands, in[0]), in[1]};
  const Linearized exact =
      linearize(emit(op.grouped.value(), {factors[0], factors[1], in[2]}), factors);
  return {exact.outputs, [=](const Tensors& cotangents) {
            return exact.pullback({with_precision_of(op.rounding.gradient, cotangents[0])});
          }};
}

// Takes the operands in the order that needs no transposition to give `wanted`, if one does.
Tensor narrow_dot(const Tensor& a, NumberFormat of_a, const Tensor& b, NumberFormat of_b,
                  const Axes& axes, const Shape& wanted) {
  Tensor direct = emit(op::Dot{.axes = axes, .left = of_a, .right = of_b}, {a, b})[0];
  if (direct.shape() == wanted) return direct;
  return emit(op::Dot{.axes = axes, .left = of_b, .right = of_a}, {b, a})[0];
}

class Matmul {
 public:
  Matmul(const op::QuantizedDot& op, const Tensors& operands)
      : op_(op), in_(operands), axes_(operands[0].shape(), operands[1].shape(), op.axes) {
    for (const int i : {0, 1}) {
      const Tensor wide = widened(in_[i]);
      rounded_[i] = in_.size() > 2 ? within_range(wide, given_range(i), op.rounding.operands)
                                   : quantized(wide, op.axes, op.rounding.operands, op.along_sum,
                                               op.scales_by_powers_of_two);
    }
  }

  Tensor result() const {
    const NumberFormat format = op_.rounding.operands;
    const Tensor sums = narrow_dot(rounded_[0].codes, format, rounded_[1].codes, format, op_.axes,
                                   axes_.batch + axes_.left + axes_.right);
    return convert(sums * rounded_[0].scale * rounded_[1].scale, in_[0].dtype());
  }

  Tensors gradients(const Tensor& cotangent) const {
    const Tensor arriving = widened(cotangent);
    Tensors found = {gradient(0, arriving, axes_.right.axes(), op_.along_right),
                     gradient(1, arriving, axes_.left.axes(), op_.along_left)};
    if (op_.rounding.is_delayed) found.push_back(ranges(arriving));
    return found;
  }

 private:
  Tensor given_range(int index) const { return pick(in_[2], in_[2].shape()[0].axis, index); }

  // The gradient that arrives, and the other operand.
  std::pair<Quantized, Quantized> factors(int operand, const Tensor& arriving, const Axes& summed,
                                          const DeviceGroup& group) const {
    const NumberFormat format = op_.rounding.gradient;
    const Quantized& other = rounded_[1 - operand];
    if (op_.rounding.is_delayed) return {within_range(arriving, given_range(2), format), other};
    if (in_.size() > 2) {
      return {within_range(arriving, given_range(2 + 2 * operand), format),
              within_range(widened(in_[1 - operand]), given_range(3 + 2 * operand),
                           op_.rounding.operands)};
    }
    // The other operand keeps its codes. Its scales vary along what is now summed, so they go into
    // the gradient before that is rounded.
    return {quantized(arriving * other.scale, summed, format, group, op_.scales_by_powers_of_two),
            {other.codes, {}}};
  }

  Tensor gradient(int operand, const Tensor& arriving, const Axes& summed,
                  const DeviceGroup& group) const {
    const auto [own, other] = factors(operand, arriving, summed, group);
    const Tensor sums = narrow_dot(own.codes, op_.rounding.gradient, other.codes,
                                   op_.rounding.operands, summed, in_[operand].shape());
    return convert(sums * (other.scale ? own.scale * other.scale : own.scale),
                   in_[operand].dtype());
  }

  // The devices that share the work add these up, as they would a gradient.
  Tensor ranges(const Tensor& arriving) const {
    const auto of = [](const Tensor& x) { return largest_size(widened(x), x.shape().axes()); };
    const Tensor index = iota(kRangedTensors);
    Tensor found =
        select(equal(index, 0), of(in_[0]), select(equal(index, 1), of(in_[1]), of(arriving)));
    double devices = 1;
    for (const DeviceGroup& group : {op_.along_sum, op_.along_left, op_.along_right}) {
      found = largest_among(found, group);
      devices *= static_cast<double>(group.size());
    }
    return found / devices;
  }

  op::QuantizedDot op_;
  Tensors in_;
  DotAxes axes_;
  Quantized rounded_[2];
};

}  // namespace

Quantized quantized(const Tensor& x, const Axes& axes, NumberFormat format,
                    const DeviceGroup& group, bool by_powers_of_two) {
  return within_range(x, largest_among(largest_size(x, axes), group), format, by_powers_of_two);
}

Tensor rounded_straight_through(const Tensor& x, NumberFormat format) {
  const Tensor fixed = stop_gradient(x);
  return x + stop_gradient(with_precision_of(format, fixed) - fixed);
}

Linearized linearize_quantized_dot(const op::QuantizedDot& op, const Tensors& operands) {
  if (op.grouped) return linearize_grouped(op, operands);
  const Matmul product(op, operands);
  return {{product.result()},
          [product](const Tensors& cotangents) { return product.gradients(cotangents[0]); }};
}

}  // namespace weft
