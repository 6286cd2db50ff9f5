#pragma once

#include <functional>
#include <string>

#include "weft/graph/loop.h"
#include "weft/nn/parameters.h"

namespace weft {

// What tracing a model declares.
struct Variables {
  Parameters parameters;
  NamedTensors state_updates;  // By buffer name.
};

struct Precision {
  DType weights = DType::kFloat32;
  DType activations = DType::kFloat32;
};

struct Dropout {
  double rate = 0;
  Tensor key;
};

// An axis of a weight, and what logical_axis_rules call it there.
struct WeightDim {
  Dim dim;
  std::string logical_name;
};
using WeightShape = std::vector<WeightDim>;

struct LayerStack {
  int64_t count;
  // If not empty, the first layers are stored so that they can run as a pipeline.
  Shape pipeline;
};

// A place in the model's tree of names. Layers are functions that get their weights from one.
class Scope {
 public:
  using Layer = std::function<Tensor(const Scope&, const Tensor&)>;

  Scope(Variables& variables, Dropout dropout, Precision precision = {})
      : variables_(&variables), dropout_(std::move(dropout)), precision_(precision) {}

  Scope operator/(const std::string& name) const;

  Scope computing_in(DType dtype) const;

  // A matrix comes in the activations' type, and a vector in float32.
  Tensor parameter(const std::string& name, const WeightShape& shape,
                   Initializer initializer) const;

  // Replaces state that lasts from one run of a program to the next, and returns the new value.
  Tensor update_state(const std::string& name, const TensorType& type,
                      const std::function<Tensor(const Tensor&)>& update) const;

  // Zeroes the same features at every position of a row, as MaxText does.
  Tensor dropout(const std::string& name, const Tensor& x) const;

  // Passes `x` through layers that each have their own weights and state. `layer` is traced once,
  // or twice if only some of them are in a pipeline.
  Tensor stack(const std::string& name, const LayerStack& layers, const RematPolicy& remat,
               const Tensor& x, const Layer& layer) const;

 private:
  Tensor run_layers(const Shape& layers, int64_t first, const RematPolicy& remat, const Tensor& x,
                    const Layer& layer) const;
  Tensor this_layer(const Tensor& declared) const;

  Variables* variables_;
  Dropout dropout_;
  Precision precision_;
  std::string prefix_;
  // Inside a stack:
  Loop* loop_ = nullptr;
  Shape layers_;
  int64_t first_layer_ = 0;
  NamedTensors* layer_updates_ = nullptr;
};

}  // namespace weft
