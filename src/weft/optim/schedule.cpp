#include "weft/optim/schedule.h"

#include <algorithm>
#include <numbers>

#include "weft/graph/ops.h"

namespace weft {

Tensor Schedule::learning_rate(const Tensor& step) const {
  const auto real = [](int64_t steps) { return static_cast<double>(steps); };
  const Tensor now = to_float(step);
  const double decay_start = real(total_steps - decay_steps);
  // The last step has the last rate; but, as in MaxText, a linear decay of one step stays at the
  // peak.
  const Tensor progress =
      decay_steps > 1 ? (now - decay_start) / real(decay_steps - 1) : scalar(cosine_decay ? 1 : 0);
  const Tensor left = cosine_decay ? 0.5 * (1 + cos(std::numbers::pi * progress)) : 1 - progress;
  const Tensor rising = now * (peak / real(std::max<int64_t>(1, warmup_steps)));
  const Tensor falling =
      select(less(now, real(total_steps)), last + (peak - last) * left, holds_last ? last : 0);
  return select(less(now, real(warmup_steps)), rising,
                select(less(now, decay_start), peak, falling));
}

}  // namespace weft
