#include "weft/nn/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"
#include "weft/nn/rope_stretch.h"

namespace weft {
namespace {

double yarn_stretch(int64_t pair, int64_t pairs, const RopeOptions& options) {
  const auto pair_that_makes = [&](double turns) {
    return static_cast<double>(pairs) *
           std::log(options.first_context / (2 * std::numbers::pi * turns)) /
           std::log(options.max_timescale);
  };
  double first = pair_that_makes(options.many_turns);
  double last = pair_that_makes(options.few_turns);
  first = std::max(options.rounds_blend ? std::floor(first) : first, 0.0);
  last =
      std::min(options.rounds_blend ? std::ceil(last) : last, static_cast<double>(2 * pairs - 1));
  const double slowed = std::clamp(
      (static_cast<double>(pair) - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
  return 1 / (slowed / options.stretch + 1 - slowed);
}

}  // namespace

double llama3_stretch(double timescale, const RopeOptions& options) {
  const double turns = options.first_context / (2 * std::numbers::pi * timescale);
  const double kept = turns >= options.many_turns ? 1
                      : turns <= options.few_turns
                          ? 0
                          : (turns - options.few_turns) / (options.many_turns - options.few_turns);
  return 1 / ((1 - kept) / options.stretch + kept);
}

double yarn_magnitude(double stretch, double weight) {
  return stretch <= 1 ? 1 : 1 + 0.1 * weight * std::log(stretch);
}

Tensor rotated(const Tensor& x, Axis heads, const RotaryTable& table) {
  const int64_t turning = 2 * table.cos.shape().size(table.pairs);
  const int64_t rest = x.shape().size(kHeadDim) - turning;
  if (rest == 0) return rotary(x, heads, kHeadDim, table);
  const Tensors parts = cut(x, kHeadDim, {turning, rest});
  return concatenate({rotary(parts[0], heads, kHeadDim, table), parts[1]}, kHeadDim);
}

RotaryTable rotary_table(const Tensor& positions, int64_t head_dim, const RopeOptions& options) {
  const Dim pairs = kRotaryPairs(head_dim / 2);
  std::vector<double> timescales;
  for (int64_t pair = 0; pair < pairs.size; ++pair) {
    const double fraction = static_cast<double>(pair) / static_cast<double>(pairs.size);
    const double timescale =
        options.min_timescale * std::pow(options.max_timescale / options.min_timescale, fraction);
    timescales.push_back(timescale * options.linear_scaling *
                         (options.llama3_scaling ? llama3_stretch(timescale, options) : 1) *
                         (options.yarn_scaling ? yarn_stretch(pair, pairs.size, options) : 1));
  }
  const Tensor angles = to_float(positions) / constant({DType::kFloat32, {pairs}}, timescales);
  return {cos(angles) * options.magnitude, sin(angles) * options.magnitude, kRotaryPairs,
          options.interleaved};
}

}  // namespace weft
