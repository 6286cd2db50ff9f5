#pragma once

#include "weft/graph/function.h"

namespace weft {

// A composite's results in primitives alone: the oracle for its kernels, and the fallback for a
// back end that has none.
Tensors plain_definition(const Op& composite, const Tensors& inputs);

// `function` with every composite replaced by its plain definition.
Function without_composites(const Function& function);

}  // namespace weft
