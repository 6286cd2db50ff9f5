#pragma once

#include "weft/cluster/coordinator.h"
#include "weft/config/config.h"

namespace weft {

// It reads only what preview_config() gives.
MeetingOptions meeting_options(const Config& config);

}  // namespace weft
