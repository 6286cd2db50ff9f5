#pragma once

#include <vector>

#include "weft/graph/function.h"

namespace weft {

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
