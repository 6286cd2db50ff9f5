#include "weft/optim/muon.h"

#include <cmath>

#include "weft/graph/loop.h"
#include "weft/graph/ops.h"

namespace weft {
namespace {

using Kind = WeightUse::Kind;

constexpr Axis kShort{"short_side"};
constexpr Axis kLong{"long_side"};
constexpr Axis kTwin{"short_twin"};
constexpr Axis kThird{"short_third"};

// Five Newton-Schulz steps, which bring every singular value near to 1.
Tensor orthogonalized(const Tensor& matrices, double epsilon) {
  constexpr std::array kCoefficients = {3.4445, -4.7750, 2.0315};
  const Tensor start = matrices / (sqrt(sum(matrices * matrices, {kShort, kLong})) + epsilon);
  Loop loop(Axis{"newton_schulz"}(5));
  const Tensor x = loop.carry(start);
  const Tensor twin = rename(x, kShort, kTwin);
  const Tensor gram = dot(x, twin, kLong);
  const Tensor squared = dot(rename(gram, kTwin, kThird), rename(gram, kShort, kThird), kThird);
  loop.set_next(x, x * kCoefficients[0] +
                       dot(gram * kCoefficients[1] + squared * kCoefficients[2], twin, kTwin));
  loop.finish();
  return loop.last(x);
}

}  // namespace

bool Muon::takes(const Parameter& parameter) const {
  const Kind kind = parameter.use.kind;
  return kind == Kind::kMatrix || kind == Kind::kHeadMatrix ||
         (kind == Kind::kRouter && takes_routers);
}

Tensor Muon::direction(const Parameter& parameter, const Tensor& momentum) const {
  const WeightUse& use = parameter.use;
  const Shape& whole = momentum.shape();
  const Shape inputs = whole.ordered(use.inputs);
  const Shape outputs = whole.ordered(
      use.kind == Kind::kHeadMatrix && splits_heads ? Axes{use.outputs.back()} : use.outputs);
  const bool is_wide = inputs.elements() <= outputs.elements();
  const Shape& shorter = is_wide ? inputs : outputs;
  const Shape& longer = is_wide ? outputs : inputs;

  const Tensor matrices =
      merge_axes(merge_axes(momentum, shorter.axes(), kShort), longer.axes(), kLong);
  const Tensor turned =
      split_axis(split_axis(orthogonalized(matrices, epsilon), kShort, shorter), kLong, longer);
  const auto size = static_cast<double>(longer.elements());
  return turned * (consistent_rms ? std::sqrt(size) * *consistent_rms
                                  : std::sqrt(size / static_cast<double>(inputs.elements())));
}

}  // namespace weft
