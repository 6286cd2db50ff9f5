#include "weft/cli/own_fit.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/plan/calibration/fitted_chips.h"
#include "weft/plan/calibration/own_runs.h"

namespace weft {
namespace {

std::string own_calibration_path() {
  std::string path = plan::calibration_path();
  if (path.empty()) fail("WEFT_CALIBRATION=none keeps no calibration; unset it");
  return path;
}

std::string calibration_destination(const CalibrateFlags& flags) {
  if (flags.output.empty()) return own_calibration_path();
  std::string path = expand_home(flags.output);
  if (is_directory(path) ||
      (is_file(path) && File::open(path).size() > 0 && !plan::is_calibration_file(path)))
    fail("-o {} would replace something that is no calibration; name a new file", flags.output);
  return path;
}

std::vector<plan::OwnRun> gather_own_runs(const CalibrateFlags& flags,
                                          FunctionRef<void()> measure_machine) {
  std::optional<plan::Hardware> described;
  if (!flags.hardware.empty()) described = plan::find_hardware("", flags.hardware);
  std::vector<plan::RecordedRun> recorded;
  std::vector<plan::Measurement> rows;
  for (const std::string& given : flags.runs) {
    const std::string path = expand_home(given);
    if (is_directory(path)) {
      std::ranges::move(plan::read_run_folders(path), std::back_inserter(recorded));
    } else {
      std::ranges::move(plan::read_run_table(path), std::back_inserter(rows));
    }
  }
  if (!described && !is_file(plan::local_hardware_path()) &&
      std::ranges::any_of(recorded, plan::needs_measured_cpu))
    measure_machine();

  std::vector<plan::OwnRun> runs;
  const auto take = [&](const auto& run, const plan::Measurement& measured) {
    try {
      runs.push_back(plan::own_run_of(run, described));
    } catch (const Error& error) {
      plan::log_skipped(measured, error.what());
    }
  };
  for (const plan::RecordedRun& run : recorded) take(run, run.measured);
  for (const plan::Measurement& row : rows) take(row, row);
  if (runs.empty()) fail("none of these runs can be used, so the calibration is unchanged");
  return runs;
}

void log_own_fit(const plan::ChipFit& fit) {
  size_t width = 24;
  for (const plan::MeasuredRun& run : fit.runs) width = std::max(width, excerpt(run.name).size());
  log_result("{:<{}}{:>10}{:>12}{:>10}{:>10}", "run", width, "seconds", "as it was", "fitted",
             "held out");
  std::array<double, 3> means = {};
  for (size_t i = 0; i < fit.runs.size(); ++i) {
    const plan::MeasuredRun& run = fit.runs[i];
    const std::array errors = {100 * error_of(run, fit.start.efficiencies),
                               100 * error_of(run, fit.fitted.efficiencies),
                               100 * fit.fitted.own_errors[i].error};
    log_result("{:<{}}{:>10.4g}{:>+11.1f}%{:>+9.1f}%{:>+9.1f}%", excerpt(run.name), width,
               run.seconds, errors[0], errors[1], errors[2]);
    for (size_t column = 0; column < means.size(); ++column)
      means[column] += std::abs(errors[column]) / static_cast<double>(fit.runs.size());
  }
  log_result("{:<{}}{:>21.1f}%{:>9.1f}%{:>9.1f}%", "mean error", width, means[0], means[1],
             means[2]);
  log_result("\n# {} ({})", fit.fitted.name, fit.fitted.platform);
  for (const auto& [key, value] : plan::kEfficiencies) {
    const double before = fit.start.efficiencies.*value;
    if (const double after = fit.fitted.efficiencies.*value; std::abs(after - before) >= 5e-4)
      log_result("{}: {:.3f}  # from {:.3f}", key, after, before);
  }
}

}  // namespace

void calibrate_to_own_runs(const CalibrateFlags& flags, FunctionRef<void()> measure_machine) {
  const std::string path = calibration_destination(flags);
  plan::read_calibration(path);  // A damaged one is refused before any work.
  const std::vector<plan::OwnRun> runs = gather_own_runs(flags, measure_machine);
  size_t added = 0;
  const plan::Calibration calibration = plan::update_calibration(path, [&](plan::Calibration& all) {
    for (const plan::OwnRun& run : runs)
      added += all.entry_for(run.origin, run.hardware).add(run.measured) ? 1 : 0;
  });
  std::set<const plan::CalibratedChip*> fitted;
  for (const plan::OwnRun& run : runs) {
    const plan::CalibratedChip* chip = calibration.find(run.origin, run.hardware);
    if (fitted.insert(chip).second) log_own_fit(plan::fit_chip(*chip, run.hardware, path));
  }
  size_t held = 0;
  for (const plan::CalibratedChip& chip : calibration.chips) held += chip.runs.size();
  log_info("{} holds {} run(s), of which {} are new; {}", path, held, added,
           !flags.output.empty() ? "give it to `weft simulate` and `weft plan` as --hardware"
           : flags.hardware.empty()
               ? "`weft simulate` and `weft plan` use them, until `weft calibrate --forget`"
               : "`weft simulate` and `weft plan` use them with the same --hardware");
}

void forget_calibration(const Strings& names) {
  const std::string path = own_calibration_path();
  if (names.empty()) {
    if (!is_file(path)) return log_info("there is no calibration at {}", path);
    if (!plan::is_calibration_file(path)) fail("{} is no calibration, so it is kept", path);
    rename_durably(path, path + ".forgotten");
    return log_info("forgot every run and probe; {}.forgotten is what {} held", path,
                    base_name(path));
  }
  size_t runs = 0;
  plan::update_calibration(path, [&](plan::Calibration& all) {
    for (const std::string& name : names) {
      const size_t before = runs;
      bool is_chip = false;
      for (plan::CalibratedChip& chip : all.chips) {
        const bool is_named = chip.name == to_lower(name);
        is_chip |= is_named;
        if (is_named) chip.probes.clear();
        runs += std::erase_if(
            chip.runs, [&](const plan::Measurement& run) { return is_named || run.name == name; });
      }
      if (!is_chip && runs == before)
        fail("{} has no run or chip '{}', and is unchanged", path, excerpt(name));
    }
  });
  log_info("forgot {}, which had {} run(s)", join(names, " and "), runs);
}

}  // namespace weft
