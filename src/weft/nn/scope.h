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

struct Dropout {
  double rate = 0;
  Tensor key;
};

// A place in the model's tree of names. Layers are functions that get their weights from one.
class Scope {
 public:
  Scope(Variables& variables, Dropout dropout)
      : variables_(&variables), dropout_(std::move(dropout)) {}

  Scope operator/(const std::string& name) const;

  Tensor parameter(const std::string& name, const Shape& shape, Initializer initializer) const;

  // Replaces state that lasts from one run of a program to the next, and returns the new value.
  Tensor update_state(const std::string& name, const TensorType& type,
                      const std::function<Tensor(const Tensor&)>& update) const;

  // Zeroes the same features at every position of a row, as MaxText does.
  Tensor dropout(const std::string& name, const Tensor& x) const;

  // Passes `x` through `count` layers, each with its own weights and state. `layer` is traced once.
  Tensor stack(const std::string& name, int64_t count, const RematPolicy& remat, const Tensor& x,
               const std::function<Tensor(const Scope&, const Tensor&)>& layer) const;

 private:
  Tensor declare(const std::string& buffer, const TensorType& type) const;
  Tensor this_layer(const Tensor& declared) const;

  Variables* variables_;
  Dropout dropout_;
  std::string prefix_;
  Loop* layers_ = nullptr;
  NamedTensors* layer_updates_ = nullptr;
};

}  // namespace weft
