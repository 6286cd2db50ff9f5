#pragma once

#include "weft/config/config.h"
#include "weft/graph/target.h"
#include "weft/optim/optimizer.h"

namespace weft {

Schedule schedule_options(const Config& config);
OptimizerOptions optimizer_options(const Config& config, const Target& target = {});

}  // namespace weft
