#pragma once

#include "weft/plan/measured_runs.h"

// What the folders of Weft's own runs say of their step times.
namespace weft::plan {

struct RecordedRun {
  Measurement measured;  // Its arguments do not name the devices.
  int64_t parameters = 0;
  std::string devices;      // The back end's description of them.
  std::string device_kind;  // "cpu", or the plugin's name for them.
  int64_t device_count = 0;
  int64_t slices = 1;
  int64_t processes = 1;
};

// The runs in a run's folder, or at any usual depth below `folder`. A run that was started again
// with other settings or on other devices gives one for each. Those whose time cannot be trusted
// are logged with the reason, and left out. Throws if there is no run at all.
std::vector<RecordedRun> read_run_folders(const std::string& folder);

}  // namespace weft::plan
