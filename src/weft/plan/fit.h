#pragma once

#include <map>

#include "weft/plan/hardware.h"
#include "weft/plan/workload.h"

// Fits the chips' efficiencies to step times that were measured on them.
namespace weft::plan {

struct MeasuredRun {
  std::string name;
  double seconds;
  Hardware hardware;
  Run run;
};

// A tab-separated file with the columns name, step_seconds and args.
std::vector<MeasuredRun> read_measured_runs(const std::string& path,
                                            const std::string& hardware_file = "");

struct Fit {
  const Efficiencies& of(const std::string& chip) const { return by_chip.at(chip); }

  std::map<std::string, Efficiencies> by_chip;
  std::map<std::string, Efficiencies> by_platform;  // For a chip without runs.
};

// The built-in chips are fitted from the defaults. A team's runs start from their chip's file, and
// move it only as far as they outweigh what is behind it.
enum class Prior { kDefaults, kChipFiles };

Fit fit_efficiencies(const std::vector<MeasuredRun>& runs, Prior prior = Prior::kDefaults);

// The estimate over the measurement, less 1.
double error_of(const MeasuredRun& measured, const Efficiencies& efficiencies);

// By run, when the fit has seen no run of its model on its chip. `whole`, the fit to all of them,
// gives only their traits.
std::vector<LeftOutError> left_out_errors(const std::vector<MeasuredRun>& runs, const Fit& whole,
                                          Prior prior = Prior::kDefaults);

// What the fit believes of a chip's efficiencies before it sees a run.
Efficiencies expected_efficiencies(const std::string& platform);

// Standard deviations, of a share's log-odds or of another figure's logarithm: for a platform's
// chips together, between those chips, and between clusters of one chip.
struct Spreads {
  double platform;
  double chip;
  double cluster;
};

// By its place in kEfficiencies.
Spreads spreads_of(size_t efficiency);

// The standard deviation of the logarithm of a step's time, from one team's software and cluster to
// another's.
double spread_between_teams(const std::string& platform);

}  // namespace weft::plan
