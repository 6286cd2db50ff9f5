#include <nlohmann/json.hpp>

#include "weft/base/log.h"
#include "weft/base/stopwatch.h"
#include "weft/cli/commands.h"
#include "weft/io/json.h"
#include "weft/train/preparation.h"

namespace weft {

int compile_command(const ConfigSources& sources, bool json) {
  const Stopwatch stopwatch;
  const auto [config, backend] = start_compiling(sources);
  const bool saves = !train_step_path(config).empty();
  const StepPrograms programs(config, backend->target());
  const TrainingPlan plan(config, programs, *backend);
  const int64_t peak = plan.need.total_bytes();
  if (json) {
    log_result("{}", dump_json({{"peak_memory_bytes", peak},
                                {"state_bytes", plan.need.buffer_bytes()},
                                {"capacity_bytes", plan.available_bytes},
                                {"fits", plan.fits()},
                                {"remat_policy", plan.remat_name},
                                {"devices", programs.mesh().devices()},
                                {"compile_seconds", stopwatch.seconds()}}));
  } else {
    log_result("compiled for {} in {}, with remat_policy={}", backend->description(),
               format_duration(stopwatch.seconds()), plan.remat_name);
    if (programs.mesh().devices() > 1) log_result("mesh: {}", programs.mesh().to_string());
    log_result("memory on each device: {} of {}, of which {} is weights and state. {}",
               format_bytes(peak), format_bytes(plan.available_bytes),
               format_bytes(plan.need.buffer_bytes()),
               plan.fits() ? "It fits." : "It does not fit.");
  }
  plan.require_fits();
  if (saves) save_train_step(config, plan);
  return 0;
}

}  // namespace weft
