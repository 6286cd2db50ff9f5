#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/graph/program.h"

namespace weft {

struct Initializer {
  enum class Kind { kConstant, kNormal, kTruncatedNormal, kLogOfUniform, kUniform };
  Kind kind;
  double scale;  // The constant, the standard deviation, or the uniform values' upper end.

  static Initializer ones() { return {Kind::kConstant, 1}; }
  static Initializer zeros() { return {Kind::kConstant, 0}; }
  // The variance is 1 / fan_in.
  static Initializer normal(int64_t fan_in);
  // The same variance, from a normal distribution cut at two of its deviations.
  static Initializer truncated_normal(int64_t fan_in);

  // The variance is 2 / fan_in.
  static Initializer he_uniform(int64_t fan_in);

  Tensor sample(const Tensor& key, const Shape& shape, int64_t first_index) const;
};

struct Operand;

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
    kRanges,    // A delayed matmul's history. It is saved with the optimizer's state.
    kAdapter,   // A factor of LoRA's addition to a matrix, or DoRA's magnitudes.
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
  // In fine-tuning. For each layer, whether a run leaves it as it is; empty if it leaves none.
  std::vector<bool> frozen_layers;
  // The optimizer steps as it would for the value divided by this.
  double unit = 1;

  bool is_adapter() const { return use.kind == WeightUse::Kind::kAdapter; }
  bool is_frozen() const {
    return !frozen_layers.empty() && std::ranges::count(frozen_layers, false) == 0;
  }
  bool is_optimized() const { return is_trained() && !is_frozen(); }
  // `x` in the layers that a run changes, and `otherwise` in those that are frozen.
  Tensor unless_frozen(const Tensor& x, const Operand& otherwise) const;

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
// An adapted weight has neighbours whose names are its own with these endings, all of one length.
inline constexpr std::string_view kAdapterDown = "_lora_a";
inline constexpr std::string_view kAdapterUp = "_lora_b";
inline constexpr std::string_view kAdapterMagnitude = "_lora_m";  // Only with DoRA.
// DPO's copies of what a run changes, as it was at the start.
inline constexpr const char* kReferenceGroup = "reference";
// The name of every weight of a vision tower starts so.
inline constexpr std::string_view kVisionPrefix = "vision_encoder.";

inline bool is_adapter_name(std::string_view name) {
  return name.ends_with(kAdapterDown) || name.ends_with(kAdapterUp) ||
         name.ends_with(kAdapterMagnitude);
}
// Of one of those.
inline std::string adapted_name(const std::string& name) {
  return name.substr(0, name.size() - kAdapterUp.size());
}

// By buffer name. Each value depends only on the seed, its tensor's name, its layer and its index.
NamedTensors initial_values(const Parameters& parameters, int64_t seed);

}  // namespace weft
