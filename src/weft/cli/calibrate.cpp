#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/cli/own_fit.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/plan/accuracy.h"
#include "weft/plan/calibration/measure.h"
#include "weft/plan/calibration/store.h"
#include "weft/plan/statistics.h"

namespace weft {
namespace {

void keep_probes(const plan::MeasuredMachine& machine) {
  const std::string path = plan::calibration_path();
  if (machine.probes.empty() || path.empty()) return;
  plan::update_calibration(path, [&](plan::Calibration& all) {
    all.entry_for(plan::ChipOrigin::kBuiltIn, machine.hardware).probes = machine.probes;
  });
  log_info("estimates for any {0} topology use these shares, until `weft calibrate --forget {0}`",
           machine.hardware.name);
}

// Gives the text of the file that it writes.
std::string measure_this_machine(const ConfigSources& sources, const std::string& output,
                                 double seconds) {
  if (sources.processes > 1)
    fail("`weft calibrate` measures one process; start it without a launcher");
  const std::string path = output.empty() ? plan::local_hardware_path() : expand_home(output);
  if (!parent_of(path).empty()) require_writable(parent_of(path));
  if (plan::is_calibration_file(path))
    fail("{} holds a calibration's runs, which this would replace; name a new file", path);
  const JobSpec job = resolve_without_data(sources, Job::kTrain);
  const Runtime runtime = open_runtime(job);
  log_info("measuring {}; leave the machine idle", runtime.backend().description());
  const plan::MeasuredMachine machine =
      plan::measure_machine(runtime.backend(), job.config, job.devices, seconds);
  const char* heading =
      machine.probes.empty()
          ? "# Measured by `weft calibrate`, but for the network and the latencies of links.\n"
          : "# The chip's data sheet, with the shares that `weft calibrate` measured.\n";
  std::string text = to_yaml(machine.hardware);
  replace_file(path, heading + text);
  log_info("wrote {}", path);
  if (output.empty()) keep_probes(machine);
  return text;
}

// Absolute errors, and the half-widths of intervals.
struct Tally {
  void add(double error, const plan::Interval& interval) {
    errors.push_back(std::abs(error));
    half_widths.push_back((interval.high_seconds - interval.low_seconds) / (2 * (1 + error)));
    inside += interval.low_seconds <= 1 && 1 <= interval.high_seconds ? 1 : 0;
  }

  void log(const std::string& kind) const {
    log_result("{:<20}{:>6}{:>11.2f}%{:>7.1f}%{:>8}{:>11.1f}%", kind, errors.size(),
               100 * plan::mean(errors), 100 * std::ranges::max(errors), inside,
               100 * plan::upper_median(half_widths));
  }

  std::vector<double> errors;
  std::vector<double> half_widths;
  int inside = 0;
};

std::string kind_of(const plan::LeftOutError& run) {
  if (contains(run.traits, plan::kEightBit)) return "FP8 and int8";
  if (contains(run.traits, plan::kExperts)) return "experts";
  return "dense, " + run.chip;
}

void log_efficiencies(const std::string& heading, const plan::Efficiencies& efficiencies) {
  log_result("\n# {}", heading);
  for (const auto& [key, value] : plan::kEfficiencies)
    log_result("{}: {:.3f}", key, efficiencies.*value);
}

// Fits the efficiencies, and prints each run's errors and each chip's shares.
void log_fit(const std::vector<plan::MeasuredRun>& runs) {
  const plan::Fit fit = fit_efficiencies(runs);
  const std::vector<plan::LeftOutError> left_out = left_out_errors(runs, fit);
  log_result("{:<36}{:>10}{:>12}{:>10}{:>10}{:>20}", "run", "seconds", "as it is", "fitted",
             "held out", "its interval");
  Tally all;
  std::map<std::string, Tally> by_kind;
  for (size_t i = 0; i < runs.size(); ++i) {
    const plan::MeasuredRun& run = runs[i];
    const plan::Interval interval = left_out_interval(left_out[i], run.hardware, left_out);
    log_result("{:<36}{:>10.2f}{:>+11.1f}%{:>+9.1f}%{:>+9.1f}%{:>20}", excerpt(run.name),
               run.seconds, 100 * error_of(run, run.hardware.efficiencies),
               100 * error_of(run, fit.of(run.hardware.name)), 100 * left_out[i].error,
               fmt::format("{:.2f} to {:.2f}", interval.low_seconds * run.seconds,
                           interval.high_seconds * run.seconds));
    all.add(left_out[i].error, interval);
    by_kind[kind_of(left_out[i])].add(left_out[i].error, interval);
  }
  log_result("\nwith each model on each chip held out of the fit in turn:");
  log_result("{:<20}{:>6}{:>12}{:>8}{:>8}{:>12}", "kind", "runs", "mean error", "worst", "inside",
             "half-width");
  for (const auto& [kind, tally] : by_kind) tally.log(kind);
  all.log("all");
  for (const auto& [chip, efficiencies] : fit.by_chip) log_efficiencies(chip, efficiencies);
  for (const auto& [platform, efficiencies] : fit.by_platform)
    log_efficiencies("any other chip of " + platform, efficiencies);
  log_result("\n# left-out errors\nmodel\tchip\tplatform\ttraits\terror");
  for (const plan::LeftOutError& run : left_out) {
    log_result("{}\t{}\t{}\t{}\t{:.3f}", run.model, run.chip, run.platform, join(run.traits, ";"),
               run.error);
  }
}

[[noreturn]] void refuse_key(const std::string& argument, const char* why) {
  fail("{}: {}", excerpt(split(argument, '=')[0]), why);
}

void fit_to_runs(const ConfigSources& sources, const CalibrateFlags& flags) {
  constexpr const char* kNoKeys =
      "with --runs, the keys belong in the file's args, and a run's folder has its own";
  if (!sources.arguments.empty()) refuse_key(sources.arguments[0], kNoKeys);
  bool has_folders = false;
  for (const std::string& given : flags.runs) {
    const std::string path = expand_home(given);
    if (is_directory(path)) {
      has_folders = true;
    } else if (!path_exists(path)) {
      if (given.find('=') < given.find('/')) refuse_key(given, kNoKeys);
      fail("{} is neither a run's folder nor a table: there is no such file", path);
    }
  }
  if (has_folders || flags.save || !flags.output.empty()) {
    return calibrate_to_own_runs(flags, [&] {
      ConfigSources on_cpu = sources;
      on_cpu.arguments = {"backend=cpu", "log_config=false"};
      measure_this_machine(on_cpu, "", flags.seconds);
    });
  }
  std::vector<plan::MeasuredRun> runs;
  for (const std::string& table : flags.runs) {
    std::ranges::move(plan::read_measured_runs(expand_home(table), flags.hardware),
                      std::back_inserter(runs));
  }
  log_fit(runs);
}

}  // namespace

int calibrate_command(const ConfigSources& sources, const CalibrateFlags& flags) {
  if (flags.forget) {
    if (!sources.arguments.empty()) refuse_key(sources.arguments[0], "--forget takes no keys");
    forget_calibration(*flags.forget);
  } else if (!flags.runs.empty()) {
    fit_to_runs(sources, flags);
  } else {
    log_result("{}", trim(measure_this_machine(sources, flags.output, flags.seconds)));
  }
  return 0;
}

}  // namespace weft
