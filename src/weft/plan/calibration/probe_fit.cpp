#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/plan/calibration/probes.h"
#include "weft/plan/hardware_peaks.h"
#include "weft/plan/simulation.h"

namespace weft::plan {
namespace {

// Finds the figure that gives a probe its time, so that the figure means what it does in a step.
// `figure` is one of `chip`'s, and more of it is faster. It stays as it is, and the result is
// false, if no value within the bounds will do.
bool solve_figure(const Probe& probe, const ProbeTime& time, Hardware& chip, double& figure,
                  double low, double high) {
  const Setup setup({{"compile_topology=" + topology_of(chip, time.devices),
                      fmt::format("max_target_length={}", kProbedRowLength)}},
                    chip);
  const Trial trial = probe.trial_of({ProbedDevices::kAccelerator, time.scale, time.devices});
  const Run run = run_of(setup.config(), Program(trial.outputs), "", chip.traits());
  const double before = figure;
  const auto is_too_slow = [&](double value) {
    figure = value;
    return time_run(run, chip)[0].seconds > time.seconds;
  };
  const bool is_within = is_too_slow(low) && !is_too_slow(high);
  while (is_within && high > 1.0001 * low) {
    const double middle = std::sqrt(low * high);
    (is_too_slow(middle) ? low : high) = middle;
  }
  figure = is_within ? high : before;
  return is_within;
}

const ProbeTime* time_of_probe(const Probe& probe, const std::vector<ProbeTime>& times) {
  const auto found = std::ranges::find(times, probe.name, &ProbeTime::name);
  return found == times.end() || found->scale > probe.largest_scale ? nullptr : &*found;
}

void solve_share(const Probe& probe, const ProbeTime& time, Hardware& chip) {
  // A switch that sums for its members can pass a ring's rate, and a clock its data sheet's.
  constexpr double kLeast = 0.02;
  constexpr double kMost = 1.5;
  if (solve_figure(probe, time, chip, chip.efficiencies.*probe.share, kLeast, kMost)) return;
  log_warning(
      "the time of the {} probe, {:.3g} s, does not suit the figures of {}, and is left out",
      probe.name, time.seconds, chip.name);
}

}  // namespace

Hardware with_probed_shares(Hardware chip, const std::vector<ProbeTime>& times) {
  for (const Probe& probe : all_probes()) {
    const ProbeTime* time = time_of_probe(probe, times);
    if (time == nullptr || probe.share == nullptr) continue;
    // Without a unit for the format, its probe only times bfloat16 again. Of two, FP8 counts.
    if (probe.share == &Efficiencies::eight_bit && chip.*probe.rate <= chip.matrix_teraflops)
      continue;
    solve_share(probe, *time, chip);
  }
  return chip;
}

Hardware with_probed_rates(Hardware chip, const std::vector<ProbeTime>& times) {
  constexpr double kReach = 4;
  for (const Probe& probe : all_probes()) {
    const ProbeTime* time = time_of_probe(probe, times);
    if (time != nullptr && probe.rate != nullptr) {
      double& rate = chip.*probe.rate;
      solve_figure(probe, *time, chip, rate, rate / kReach, rate * kReach);
    } else if (time != nullptr && probe.share != nullptr) {
      solve_share(probe, *time, chip);
    }
  }
  return chip;
}

}  // namespace weft::plan
