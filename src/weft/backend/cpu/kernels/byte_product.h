#pragma once

#include "weft/backend/cpu/kernel.h"

namespace weft::cpu {

// Whether the processor sums products of bytes in 32 bits. Older ones saturate at 16 on the way.
bool has_byte_products();

// A Dot with no batch axes, whose operands are whole numbers that fit in a byte.
Kernel byte_product_kernel(const op::Dot& op, const Node& node);

}  // namespace weft::cpu
