#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/plan/calibration/fitted_chips.h"
#include "weft/plan/hlo/dump.h"
#include "weft/plan/report.h"

namespace weft {
namespace {

bool names_dump(const Strings& arguments) {
  return !arguments.empty() && arguments[0].find('=') >= arguments[0].find('/') &&
         plan::hlo::is_dump(expand_home(arguments[0]));
}

// The program is settled, so keys can only name its machine and say where the estimate goes.
plan::hlo::PlacedRun dumped_run(const Strings& arguments, const std::string& hardware_file) {
  plan::hlo::MachineKeys machine = {.hardware_file = hardware_file,
                                    .find = plan::calibrated_for_dump};
  Strings keys;
  for (const std::string& argument : std::span(arguments).subspan(1)) {
    const size_t equals = std::min(argument.find('='), argument.size());
    const std::string key = to_lower(trim(argument.substr(0, equals)));
    const std::string value =
        to_lower(trim(argument.substr(std::min(equals + 1, argument.size()))));
    if (key == "run_name" || key == "base_output_directory") {
      keys.push_back(argument);
    } else if (key == "compile_topology") {
      machine.topology = value;
    } else if (key == "compile_topology_num_slices") {
      machine.slices = parse_integer(value);
      if (machine.slices < 1) fail("{}: write a whole number, from 1 up", excerpt(argument));
    } else {
      fail(
          "{}: a dump's program cannot be changed; beside one, give only run_name, "
          "base_output_directory, compile_topology and compile_topology_num_slices",
          excerpt(key));
    }
  }
  const Config config = load_config({keys});
  plan::hlo::PlacedRun placed = plan::hlo::read_dump(expand_home(arguments[0]), machine);
  plan::Run& run = placed.run;
  const bool is_unnamed = run.name.empty();
  if (is_unnamed || config.is_set("run_name")) run.name = config.text("run_name");
  if (is_unnamed || config.is_set("base_output_directory"))
    run.output_directory = config.text("base_output_directory");
  return placed;
}

int show_estimate(const plan::Run& run, const plan::Hardware& hardware,
                  const SimulateFlags& flags) {
  for (const std::string& notice : run.fallbacks) log_warning("{}", notice);
  const plan::Estimate estimate(run, hardware);
  log_result("{}", flags.json ? dump_json(report_json(run, hardware, estimate))
                              : report_text(run, hardware, estimate));
  log_info("appended the estimate to {}", append_cost(run, hardware, estimate, flags.dimensions));
  if (!flags.trace.empty()) {
    replace_file(expand_home(flags.trace), trace_of(run, hardware));
    log_info("wrote {}, which Perfetto opens", flags.trace);
  }
  return 0;
}

}  // namespace

int simulate_command(const ConfigSources& sources, const SimulateFlags& flags) {
  if (names_dump(sources.arguments)) {
    const auto [run, hardware] = dumped_run(sources.arguments, flags.hardware);
    return show_estimate(run, hardware, flags);
  }
  const plan::Setup setup = plan::calibrated_setup(sources, flags.hardware);
  const Config config = setup.config();
  log_config(config);
  return show_estimate(trace_run(config, setup.hardware, true), setup.hardware, flags);
}

}  // namespace weft
