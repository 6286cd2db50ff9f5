#pragma once

#include <optional>

#include "weft/config/config.h"
#include "weft/graph/packed_layout.h"

namespace weft {

// What `quantization` does to the products of training.
std::optional<ProductRounding> product_rounding(const Config& config);

}  // namespace weft
