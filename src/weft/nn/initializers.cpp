#include "weft/nn/initializers.h"

#include <cmath>
#include <numbers>

#include "weft/graph/ops.h"

namespace weft {

Initializer Initializer::normal(int64_t fan_in) { return {Kind::kNormal, 1 / std::sqrt(fan_in)}; }

Initializer Initializer::truncated_normal(int64_t fan_in) {
  return {Kind::kTruncatedNormal, normal(fan_in).scale};
}

Initializer Initializer::he_uniform(int64_t fan_in) {
  return {Kind::kUniform, std::sqrt(6 / static_cast<double>(fan_in))};
}

Tensor Initializer::sample(const Tensor& key, const Shape& shape, int64_t first_index) const {
  constexpr double kDeviationAfterCut = 0.87962566103423978;
  if (kind == Kind::kConstant) return broadcast_to(scalar(scale), shape);
  if (kind == Kind::kLogOfUniform) return log(random_uniform(key, shape, first_index) * scale);
  if (kind == Kind::kUniform) return random_uniform(key, shape, first_index) * (2 * scale) - scale;
  const bool is_cut = kind == Kind::kTruncatedNormal;
  const double mass = is_cut ? std::erf(std::numbers::sqrt2) : 1;
  const double deviation = is_cut ? scale / kDeviationAfterCut : scale;
  return erf_inv(random_uniform(key, shape, first_index) * (2 * mass) - mass) *
         (std::numbers::sqrt2 * deviation);
}

}  // namespace weft
