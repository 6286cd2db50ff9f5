#include "weft/base/environment.h"
#include "weft/base/log.h"
#include "weft/base/stopwatch.h"
#include "weft/cli/commands.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/job/preparation.h"
#include "weft/plan/run_file.h"
#include "weft/plan/simulation.h"

namespace weft {

namespace {

// dump_hlo's, or else the one that XLA_FLAGS asks for. Empty if there is none.
std::string dump_directory(const Config& config) {
  constexpr std::string_view kFlag = "--xla_dump_to=";
  if (config.flag("dump_hlo")) return config.text("dump_hlo_gcs_dir");
  std::string directory;
  for (const std::string& flag : split(environment_variable("XLA_FLAGS").value_or(""), ' ')) {
    if (flag.starts_with(kFlag)) directory = flag.substr(kFlag.size());
  }
  return is_directory(directory) ? directory : "";
}

}  // namespace

int compile_command(const ConfigSources& sources, bool json) {
  const Stopwatch stopwatch;
  const JobSpec job = resolve_job(sources, Job::kCompile);
  const Config& config = job.config;
  const Runtime runtime = open_runtime(job);
  Backend& backend = runtime.backend();
  const bool saves = !train_step_path(config).empty();
  const StepPrograms programs(*job.step, backend.target(job.step->compile));
  const TrainingPlan plan(programs, backend, runtime.available_bytes());
  const int64_t peak = plan.need.total_bytes();
  if (json) {
    log_result("{}", dump_json({{"peak_memory_bytes", peak},
                                {"state_bytes", plan.need.buffer_bytes()},
                                {"capacity_bytes", plan.available_bytes},
                                {"fits", plan.fits()},
                                {"remat_policy", plan.remat_name},
                                {"scan_layers", plan.layers != LayerSchedule::kUnrolled},
                                {"devices", programs.mesh().devices()},
                                {"compile_seconds", stopwatch.seconds()}}));
  } else {
    log_result("compiled for {} in {}, with remat_policy={}", backend.description(),
               format_duration(stopwatch.seconds()), plan.remat_name);
    if (programs.mesh().devices() > 1) log_result("mesh: {}", programs.mesh().to_string());
    log_result("memory on each device: {} of {}, of which {} is weights and state. {}",
               format_bytes(peak), format_bytes(plan.available_bytes),
               format_bytes(plan.need.buffer_bytes()),
               plan.fits() ? "It fits." : "It does not fit.");
  }
  if (const std::string dump = dump_directory(config); !dump.empty())
    write_run(plan::run_of(config, plan.training->program, plan.remat_name, job.devices), dump);
  plan.require_fits();
  if (saves) save_train_step(config, plan);
  return 0;
}

}  // namespace weft
