#pragma once

#include <vector>

#include "weft/backend/cpu/kernel.h"
#include "weft/graph/function.h"

namespace weft::cpu {

// One call of a kernel. Its operands are never aliases.
struct Step {
  CompiledKernel kernel;
  Tensors operands;
  Tensors results;
  int scratch_until = 0;  // A later step, if the kernel's work lasts until then.
};

// The value whose memory `value` is: reshapes and labels move nothing.
Tensor without_aliases(Tensor value);

// Whether it adds two values, element by element.
bool is_sum(const Node& node);

// The values that one of `nodes` alone reads.
TensorSet used_once(const Tensors& nodes, const Tensors& outputs);

// The steps that compute a legalized function, in order.
std::vector<Step> lower(const Function& function);

}  // namespace weft::cpu
