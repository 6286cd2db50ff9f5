#include "weft/nn/parameters.h"

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {

std::vector<TensorSlot> Parameter::slots(const std::string& group) const {
  const std::string full_name = group == kParameterGroup ? name : group + '.' + name;
  const size_t star = full_name.find('*');
  const int64_t layers = star == std::string::npos ? 1 : value.shape().size(kLayers);
  const int64_t bytes = value.type().bytes() / layers;
  std::vector<TensorSlot> result;
  for (int64_t layer = 0; layer < layers; ++layer) {
    result.push_back(
        {full_name, value.shape().without({kLayers}).sizes(), buffer(group), layer * bytes, bytes});
    if (star != std::string::npos) result.back().name.replace(star, 1, std::to_string(layer));
  }
  return result;
}

std::vector<TensorSlot> slots_of(const Parameters& parameters, const std::string& group) {
  std::vector<TensorSlot> all;
  for (const Parameter& parameter : parameters) {
    for (TensorSlot& slot : parameter.slots(group)) all.push_back(std::move(slot));
  }
  return all;
}

Program initialization_program(const Parameters& parameters, int64_t seed) {
  const Tensor key = fold_in(random_key(seed), "initialization");
  NamedTensors outputs;
  for (const Parameter& parameter : parameters) {
    outputs[parameter.buffer()] =
        parameter.initializer.sample(fold_in(key, parameter.name), parameter.value.shape());
  }
  return Program(outputs);
}

}  // namespace weft
