#pragma once

#include "weft/base/function_ref.h"
#include "weft/plan/calibration/probes.h"
#include "weft/plan/measured_runs.h"

// A team's calibration file. It holds what was measured and no fit, so it stays true whatever a
// later Weft makes of it.
namespace weft::plan {

// Where a chip's description comes from: configs/hardware/, `weft calibrate` or --hardware.
enum class ChipOrigin { kBuiltIn, kMeasured, kFile };

struct CalibratedChip {
  // As this Weft describes it, or else as it was described when it was stored.
  Hardware hardware() const;
  // Adds the run, in place of an earlier reading of it. Returns whether it is new.
  bool add(Measurement run);

  ChipOrigin origin;
  std::string name;
  std::string platform;
  std::string description;  // A hardware file's text; empty for a built-in chip.
  std::vector<ProbeTime> probes;
  std::vector<Measurement> runs;
};

struct Calibration {
  const CalibratedChip* find(ChipOrigin origin, const Hardware& hardware) const;
  // Adds the chip if it is absent, and keeps `hardware` as its description.
  CalibratedChip& entry_for(ChipOrigin origin, const Hardware& hardware);

  std::vector<CalibratedChip> chips;
};

// $WEFT_CALIBRATION, or else calibration.json in Weft's cache. Empty if the variable is "none".
std::string calibration_path();

// `name` is for messages.
Calibration parse_calibration(std::string_view text, const std::string& name);
std::string calibration_text(const Calibration& calibration);
bool is_calibration_file(const std::string& path);
// Empty if there is no such file.
Calibration read_calibration(const std::string& path);
// Reads, changes and replaces the file. Processes that do so at once take turns, if it is local.
Calibration update_calibration(const std::string& path, FunctionRef<void(Calibration&)> change);

}  // namespace weft::plan
