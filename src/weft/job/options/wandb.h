#pragma once

#include "weft/config/config.h"
#include "weft/metrics/wandb.h"

namespace weft {

WandbOptions wandb_options(const Config& config);

}  // namespace weft
