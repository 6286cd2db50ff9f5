#pragma once

#include "weft/config/config.h"
#include "weft/job/checkpoints.h"
#include "weft/train/end_of_data.h"
#include "weft/train/run_state.h"

// How a run starts, saves and ends.
namespace weft {

StartingPoint starting_point(const Config& config, const JobCheckpoints& found);
RunStateOptions run_state_options(const Config& config);
EndOfDataOptions end_of_data_options(const Config& config);

}  // namespace weft
