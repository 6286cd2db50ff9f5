#include "weft/nn/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

// Llama 3.1 slows eightfold the rotations that make under one turn in its first context, keeps
// those that make over four, and blends between.
double llama3_stretch(double timescale) {
  constexpr double kFactor = 8;
  constexpr double kFirstContext = 8192;
  constexpr double kFewTurns = 1;
  constexpr double kManyTurns = 4;
  const double turns = kFirstContext / (2 * std::numbers::pi * timescale);
  const double kept = std::clamp((turns - kFewTurns) / (kManyTurns - kFewTurns), 0.0, 1.0);
  return 1 / ((1 - kept) / kFactor + kept);
}

}  // namespace

RotaryTable rotary_table(const Tensor& positions, int64_t head_dim, const RopeOptions& options) {
  const Dim pairs = kRotaryPairs(head_dim / 2);
  std::vector<double> timescales;
  for (int64_t pair = 0; pair < pairs.size; ++pair) {
    const double fraction = static_cast<double>(pair) / static_cast<double>(pairs.size);
    const double timescale =
        options.min_timescale * std::pow(options.max_timescale / options.min_timescale, fraction);
    timescales.push_back(timescale * options.linear_scaling *
                         (options.llama3_scaling ? llama3_stretch(timescale) : 1));
  }
  const Tensor angles = to_float(positions) / constant({DType::kFloat32, {pairs}}, timescales);
  return {cos(angles), sin(angles), kRotaryPairs, options.interleaved};
}

}  // namespace weft
