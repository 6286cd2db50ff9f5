#pragma once

#include <vector>

#include "weft/graph/function.h"

namespace weft {

bool is_over_layers(const op::Scan& scan);

bool is_matmul(const Node& node);

// Knows which values could be computed at any time: they come from a program's inputs alone, by
// steps that only move or convert them. Weights are such values, and activations are not.
class SteadyValues {
 public:
  // A loop's slice is as steady as its stack. Any other input of a body is not steady.
  void set(const Tensor& value, bool is_steady) { known_[value] = is_steady; }
  bool contains(const Tensor& value);

 private:
  std::unordered_map<Tensor, bool, TensorHash> known_;
};

// The values of a layer's body at which it can be cut into work that may run a layer early, work
// that may run a layer late, and the rest.
struct LayerParts {
  // `operands` are the loop's.
  LayerParts(const op::Scan& scan, const Tensors& operands, SteadyValues& steady);

  Tensors fetch_sources;  // The slices from which its weights come.
  Tensors fetched;        // Those weights, after an all-gather or a transfer from the host.
  Tensors entering;       // The carried values, the slices that the rest reads, and `fetched`.
  Tensors last_matmul;    // One result, or none.
  Tensors computed;       // The operands of `reductions`, and what is collected without them.
  Tensors reductions;     // The first reduction of each gradient.
  Tensors reduced;        // What is collected from those.
};

// `sources`, and every value on the way from one of them to `outputs`.
TensorSet downstream_of(const Tensors& sources, const Tensors& outputs);

// One layer, forward or backward, as it was written into a function. The lists are LayerParts'.
struct WrittenLayer {
  Tensor barrier;  // What it starts after. The first layer of a loop's body has none.
  Tensors fetch_sources;
  Tensors fetched;
  Tensors last_matmul;
  Tensors computed;
  Tensors reductions;
  Tensors reduced;
};

// Builds `outputs` anew, with more values passing the barriers of `layers`, so that a layer's
// fetches run during the layer before it, and its reductions during the layer after it.
// `given` has the values that are not to be built, and what stands for each.
Tensors with_staggered_collectives(const Tensors& outputs, const std::vector<WrittenLayer>& layers,
                                   TensorMap given);

}  // namespace weft
