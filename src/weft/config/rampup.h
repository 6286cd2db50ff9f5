#pragma once

#include <cstdint>
#include <vector>

#include "weft/config/config.h"

namespace weft {

// Steps that share a batch size.
struct BatchStage {
  int64_t first_step;
  int64_t rows;  // In one forward pass.
};

// In order. The last has the whole batch and never ends; without a ramp-up it is the only one.
std::vector<BatchStage> batch_stages(const Config& config);

}  // namespace weft
