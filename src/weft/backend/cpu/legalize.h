#pragma once

#include "weft/graph/function.h"

namespace weft::cpu {

// Reorders the operands of products and reductions that the kernels cannot read where they lie.
// Afterwards a Dot's operands are batches of matrices, and a Reduce's axes are neighbours.
Function legalize(const Function& function);

}  // namespace weft::cpu
