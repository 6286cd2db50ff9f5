#pragma once

#include <string>
#include <vector>

#include "weft/graph/program.h"
#include "weft/nn/initializers.h"

namespace weft {

inline constexpr const char* kParameterGroup = "params";

struct Parameter {
  // MaxText's name. In a stack of layers, a "*" stands for the layer's number.
  std::string name;
  Tensor value;
  Strings logical_axes;  // For each of the value's axes.
  Initializer initializer;
  Shape layers;  // The value's first axes, which count layers from `first_layer`.
  int64_t first_layer = 0;

  // Optimizer state has buffers of the same shape in other groups.
  std::string buffer(const std::string& group = kParameterGroup) const;

  // Files hold each layer by itself. `index` counts within this stack.
  std::string layer_name(int64_t index) const;
  Shape layer_shape() const { return value.shape().without(layers.axes()); }
};

using Parameters = std::vector<Parameter>;

// By buffer name. Each value depends only on the seed, its tensor's name, its layer and its index.
NamedTensors initial_values(const Parameters& parameters, int64_t seed);

}  // namespace weft
