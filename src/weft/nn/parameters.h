#pragma once

#include <string>
#include <vector>

#include "weft/graph/program.h"
#include "weft/nn/initializers.h"

namespace weft {

// One tensor of a file, as a part of a buffer.
struct TensorSlot {
  std::string name;
  std::vector<int64_t> shape;
  std::string buffer;
  int64_t offset;  // In bytes.
  int64_t bytes;
};

inline constexpr const char* kParameterGroup = "params";

struct Parameter {
  // MaxText's name. If the first axis is kLayers, a "*" stands for the layer's number.
  std::string name;
  Tensor value;
  Initializer initializer;

  // Optimizer state has buffers of the same shape in other groups.
  std::string buffer(const std::string& group = kParameterGroup) const {
    return group + '/' + name;
  }
  // Files hold each layer by itself. Outside the parameters' own group, names start with the group.
  std::vector<TensorSlot> slots(const std::string& group = kParameterGroup) const;
};

using Parameters = std::vector<Parameter>;

std::vector<TensorSlot> slots_of(const Parameters& parameters,
                                 const std::string& group = kParameterGroup);

// Each value depends only on the seed, its tensor's name and its index.
Program initialization_program(const Parameters& parameters, int64_t seed);

}  // namespace weft
