#pragma once

#include "weft/graph/loop.h"
#include "weft/shard/layers/parts.h"

namespace weft {

// A loop that takes the place of `scan`, with its body written but not yet finished.
struct OpenLoop {
  Loop& loop;
  const op::Scan& scan;
  const Tensors& operands;
  Tensors entered;  // As Loop::enter_like() gave them.
  Tensors outputs;
  std::vector<WrittenLayer> layers;

  // For with_staggered_collectives(): the operands stand for themselves.
  TensorMap given() const;
};

// Finishes a loop over layers, and gives its results. Each step also fetches the weights of the
// next step's first layer, and reduces the gradients of the previous step's last.
Tensors finish_with_carried_collectives(OpenLoop open);

}  // namespace weft
