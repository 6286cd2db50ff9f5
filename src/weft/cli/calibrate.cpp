#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/cli/fit_report.h"
#include "weft/cli/own_fit.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/plan/calibration/measure.h"
#include "weft/plan/calibration/store.h"

namespace weft {
namespace {

void keep_probes(const plan::MeasuredMachine& machine) {
  const std::string path = plan::calibration_path();
  if (machine.probes.empty() || path.empty()) return;
  plan::update_calibration(path, [&](plan::Calibration& all) {
    all.entry_for(plan::CalibratedChip::Origin::kBuiltIn, machine.hardware).probes = machine.probes;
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
  const StartedJob job(resolve_without_data(sources, Job::kTrain));
  log_info("measuring {}; leave the machine idle", job.backend->description());
  const plan::MeasuredMachine machine =
      plan::measure_machine(*job.backend, job.config, job.devices, seconds);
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
    if (is_run_folder(path)) {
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
