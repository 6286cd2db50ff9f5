#include "weft/nn/parameters.h"

#include "weft/graph/ops.h"

namespace weft {

std::string Parameter::buffer(const std::string& group) const {
  return group + '/' + name +
         (first_layer == 0 ? "" : " from layer " + std::to_string(first_layer));
}

std::string Parameter::layer_name(int64_t index) const {
  const size_t star = name.find('*');
  return star == std::string::npos
             ? name
             : std::string(name).replace(star, 1, std::to_string(first_layer + index));
}

NamedTensors initial_values(const Parameters& parameters, int64_t seed) {
  const Tensor key = fold_in(random_key(seed), "initialization");
  NamedTensors values;
  for (const Parameter& parameter : parameters) {
    const Tensor sampled =
        parameter.initializer.sample(fold_in(key, parameter.name), parameter.value.shape(),
                                     parameter.first_layer * parameter.layer_shape().elements());
    values[parameter.buffer()] = convert(sampled, parameter.value.dtype());
  }
  return values;
}

}  // namespace weft
