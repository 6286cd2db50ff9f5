#pragma once

#include "weft/cli/commands.h"

namespace weft {

// Adds the runs to the team's calibration, fits their chips again, and prints each run's errors.
// `measure_machine` is called if a run was on this processor, and that has not been measured.
void calibrate_to_own_runs(const CalibrateFlags& flags, FunctionRef<void()> measure_machine);

// Removes the named runs and chips from the calibration, or everything if none is named.
void forget_calibration(const Strings& names);

}  // namespace weft
