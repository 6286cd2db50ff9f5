#pragma once

#include <vector>

#include "weft/graph/autodiff.h"
#include "weft/graph/node.h"

namespace weft {

// One operation's forward results and pullback. `wanted` marks the operands that need gradients.
// The pullback may return fewer cotangents than operands, in any axis order and float type.
Linearized linearize_node(const Op& operation, const Tensors& inputs,
                          const std::vector<bool>& wanted);

// The rule for loops, which applies their remat policy.
Linearized linearize_scan(const op::Scan& scan, const Tensors& inputs,
                          const std::vector<bool>& wanted);

// For a counted loop, whose steps may only add to the carried values. It adds each constant's
// gradient to what has been found `so_far`, in place.
Tensors add_counted_gradients(const op::Scan& scan, const Tensors& inputs,
                              const std::vector<bool>& wanted, const Tensors& cotangents,
                              Tensors so_far);

}  // namespace weft
