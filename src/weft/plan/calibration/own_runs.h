#pragma once

#include "weft/plan/calibration/run_folders.h"
#include "weft/plan/calibration/store.h"

// Finds the chip that a team's run was on, and puts the run in the form in which it is stored.
namespace weft::plan {

struct OwnRun {
  ChipOrigin origin;
  Hardware hardware;
  Measurement measured;
};

// Whether the run is on a CPU, and so needs what `weft calibrate` measured.
bool needs_measured_cpu(const RecordedRun& run);

// Each throws, with the reason, unless Weft can simulate the run. `described` is --hardware's.
OwnRun own_run_of(const RecordedRun& run, const std::optional<Hardware>& described);
OwnRun own_run_of(const Measurement& row, const std::optional<Hardware>& described);

}  // namespace weft::plan
