#pragma once

#include <string>
#include <vector>

#include "weft/graph/program.h"
#include "weft/nn/initializers.h"

namespace weft {

inline constexpr const char* kParameterGroup = "params";

// What a layer does with a parameter, for those who treat the kinds differently.
struct WeightUse {
  enum class Kind {
    kVector,      // A scale, a bias or the like.
    kTable,       // An embedding, the output weights or a convolution's taps.
    kMatrix,      // From `inputs` to `outputs`, with one matrix for each index of any other axis.
    kHeadMatrix,  // The same, where the first of `outputs` counts attention's heads.
    kRouter,
    kSteering,  // A router's bias that its experts' loads move, and no gradient.
    kRanges,    // A delayed product's history. It is saved with the optimizer's state.
  };

  Kind kind = Kind::kVector;
  Axes inputs;
  Axes outputs;
  double multiplied = 0;  // The share of it that counts as multiplying each token.
};

struct Parameter {
  // MaxText's name. In a stack of layers, a "*" stands for the layer's number.
  std::string name;
  Tensor value;
  Strings logical_axes;  // For each of the value's axes.
  Initializer initializer;
  Shape layers;  // The value's first axes, which count layers from `first_layer`.
  int64_t first_layer = 0;
  // In a stack whose layers come in cycles, it has `run` layers in a row out of every `period`.
  int64_t run = 1;
  int64_t period = 1;
  WeightUse use;

  bool is_history() const { return use.kind == WeightUse::Kind::kRanges; }
  bool is_trained() const { return use.kind != WeightUse::Kind::kSteering && !is_history(); }
  int64_t layer_number(int64_t index) const {
    return first_layer + index / run * period + index % run;
  }

  // Optimizer state has buffers of the same shape in other groups.
  std::string buffer(const std::string& group = kParameterGroup) const;

  // Files hold each layer by itself. `index` counts within this stack.
  std::string layer_name(int64_t index) const;
  Shape layer_shape() const { return value.shape().without(layers.axes()); }
};

using Parameters = std::vector<Parameter>;

inline constexpr const char* kRangesName = "fp8_ranges";

// By buffer name. Each value depends only on the seed, its tensor's name, its layer and its index.
NamedTensors initial_values(const Parameters& parameters, int64_t seed);

}  // namespace weft
