#pragma once

#include "weft/plan/calibration/store.h"
#include "weft/plan/simulation.h"

// Hardware as a team's own measurements show it. find_hardware() and Setup know nothing of those,
// so only what calls these depends on the machine's calibration.
namespace weft::plan {

ChipOrigin origin_of_hardware(const std::string& topology, bool has_file);

// Builds a stored run's program for that hardware. Throws if Weft refuses it.
MeasuredRun trace_stored_run(const Measurement& run, const Hardware& hardware);

struct ChipFit {
  Hardware start;                 // With the probes' shares, and without the runs'.
  Hardware fitted;                // Its own_errors are by run.
  std::vector<MeasuredRun> runs;  // Those that this Weft can simulate.
};

// Fits `description` to the chip's measurements, and keeps the result in the cache for as long as
// they, the description and Weft itself stay the same. `path` is the calibration's.
ChipFit fit_chip(const CalibratedChip& chip, const Hardware& description, const std::string& path);

// As Setup and find_hardware(), with the team's calibration if there is one for that chip, which
// they log. `file` may itself be a calibration.
Setup calibrated_setup(ConfigSources sources, const std::string& file);
Hardware calibrated_for_dump(const std::string& topology, const std::string& file);

}  // namespace weft::plan
