#pragma once

#include "weft/backend/cpu/lower.h"

namespace weft::cpu {

// Whether each element of the result can be computed by itself.
bool is_pointwise(const Node& node);

// One pass over memory that computes `result` and, on the way, the pointwise values behind it that
// nothing else reads. Each operation still rounds by itself, so fusing changes no bit.
Step fuse_pointwise(const Tensor& result, const TensorSet& used_once);

}  // namespace weft::cpu
