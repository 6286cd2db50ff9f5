#include "weft/nn/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

double llama3_stretch(double timescale, const RopeOptions& options) {
  const double turns = options.first_context / (2 * std::numbers::pi * timescale);
  const double kept = turns >= options.many_turns ? 1
                      : turns <= options.few_turns
                          ? 0
                          : (turns - options.few_turns) / (options.many_turns - options.few_turns);
  return 1 / ((1 - kept) / options.stretch + kept);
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
                         (options.llama3_scaling ? llama3_stretch(timescale, options) : 1));
  }
  const Tensor angles = to_float(positions) / constant({DType::kFloat32, {pairs}}, timescales);
  return {cos(angles), sin(angles), kRotaryPairs, options.interleaved};
}

}  // namespace weft
