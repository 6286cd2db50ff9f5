#pragma once

#include <optional>
#include <vector>

#include "weft/config/config.h"
#include "weft/graph/packed_layout.h"

namespace weft {

// What `quantization` does to the products of training.
std::optional<ProductRounding> product_rounding(const Config& config);

// The six of constant_bound_config, or none.
std::vector<double> constant_bounds(const Config& config);

}  // namespace weft
