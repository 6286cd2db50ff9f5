#include "weft/decode/sampling.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "weft/base/error.h"

namespace weft {

int32_t sample_token(std::span<const float> logits, double temperature, double draw) {
  if (!std::all_of(logits.begin(), logits.end(),
                   [](float logit) { return std::isfinite(logit); })) {
    fail("the model's logits are not finite, so its weights are damaged or have diverged");
  }
  const auto likeliest = std::max_element(logits.begin(), logits.end());
  if (temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());
  std::vector<double> cumulative;
  double total = 0;
  for (const float logit : logits)
    cumulative.push_back(total += std::exp((logit - *likeliest) / temperature));
  const auto chosen = std::upper_bound(cumulative.begin(), cumulative.end() - 1, draw * total);
  return static_cast<int32_t>(chosen - cumulative.begin());
}

}  // namespace weft
