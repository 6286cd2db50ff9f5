#pragma once

#include "weft/graph/node.h"

namespace weft::xla {

// The composite's results, with the logits of only some tokens at a time.
Tensors tiled_cross_entropy(const op::CrossEntropy& op, const Tensors& operands);

}  // namespace weft::xla
