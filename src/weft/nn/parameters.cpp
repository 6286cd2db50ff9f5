#include "weft/nn/parameters.h"

#include <fmt/format.h>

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

Tensor Parameter::unless_frozen(const Tensor& x, const Operand& otherwise) const {
  if (frozen_layers.empty()) return x;
  const Tensor mask =
      constant({DType::kInt32, layers}, {frozen_layers.begin(), frozen_layers.end()});
  return broadcast_to(select(mask, otherwise, x), x.shape());
}

std::string Parameter::buffer(const std::string& group) const {
  return group + '/' + name +
         (first_layer == 0 ? "" : " from layer " + std::to_string(first_layer));
}

std::string Parameter::layer_name(int64_t index) const {
  const size_t star = name.find('*');
  return star == std::string::npos
             ? name
             : std::string(name).replace(star, 1, std::to_string(layer_number(index)));
}

NamedTensors initial_values(const Parameters& parameters, int64_t seed) {
  const Tensor key = fold_in(random_key(seed), "initialization");
  NamedTensors values;
  for (const Parameter& parameter : parameters) {
    // Each place in a cycle has a sequence of its own, which goes on from cycle to cycle.
    const std::string place =
        parameter.period == 1
            ? ""
            : fmt::format(" {}+{}", parameter.first_layer % parameter.period, parameter.run);
    const int64_t earlier_layers = parameter.first_layer / parameter.period * parameter.run;
    const Tensor sampled =
        parameter.initializer.sample(fold_in(key, parameter.name + place), parameter.value.shape(),
                                     earlier_layers * parameter.layer_shape().elements());
    values[parameter.buffer()] = convert(sampled, parameter.value.dtype());
  }
  return values;
}

}  // namespace weft
