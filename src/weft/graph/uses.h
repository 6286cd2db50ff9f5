#pragma once

#include <algorithm>

#include "weft/graph/function.h"

namespace weft {

// How often `value` is one of `outputs`, or an operand of a node that they need.
inline int64_t uses_of(const Tensor& value, const Tensors& outputs) {
  int64_t uses = std::ranges::count(outputs, value);
  for (const Tensor& first : schedule(outputs))
    uses += std::ranges::count(first.node().inputs, value);
  return uses;
}

}  // namespace weft
