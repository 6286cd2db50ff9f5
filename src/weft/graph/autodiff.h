#pragma once

#include <functional>

#include "weft/graph/tensor.h"

namespace weft {

struct Linearized {
  // Equal to the original outputs, but computed so as to keep what the backward pass needs.
  // Use these in their place, or the forward pass runs twice.
  Tensors outputs;
  // From a cotangent for each output to one for each input. None means zero, either way.
  std::function<Tensors(const Tensors&)> pullback;
};

// Reverse-mode differentiation of `outputs` with respect to `inputs`.
Linearized linearize(const Tensors& outputs, const Tensors& inputs);

struct ValueAndGradients {
  Tensors outputs;
  Tensors gradients;  // Of the first output, with zeros where it does not depend on an input.
};

// The first of `outputs` is a scalar loss; the others are only carried along.
ValueAndGradients value_and_gradients(const Tensors& outputs, const Tensors& inputs);

}  // namespace weft
