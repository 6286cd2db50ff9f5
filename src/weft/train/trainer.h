#pragma once

#include "weft/backend/backend.h"
#include "weft/cluster/processes.h"
#include "weft/config/config.h"
#include "weft/job/checkpoints.h"
#include "weft/train/yardstick.h"

namespace weft {

// Trains until the last step, the end of the data, the target loss or a signal.
// Returns that signal's number, or 0.
int train(const Config& config, const JobCheckpoints& checkpoints, Backend& backend,
          Processes& processes, const Yardstick& yardstick = {});

}  // namespace weft
