#pragma once

#include "weft/backend/cpu/kernel.h"
#include "weft/backend/host.h"

namespace weft::cpu {

// A Dot with no batch axes, whose operands are whole numbers that fit in a byte.
CompiledKernel byte_product_kernel(const op::Dot& op, const Node& node);

}  // namespace weft::cpu
