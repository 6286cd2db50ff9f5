#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/cluster/agreement.h"
#include "weft/cluster/coordinator.h"
#include "weft/cluster/launcher.h"
#include "weft/plan/yardstick.h"
#include "weft/train/trainer.h"

namespace weft {
namespace {

std::unique_ptr<Network> connect_processes(const ConfigSources& sources) {
  if (launched_processes() > 1) return connect_launched_processes();
  const Config preview = preview_config(sources);
  const std::optional<Coordinator> coordinator =
      preview.flag("skip_jax_distributed_system") ? std::nullopt : find_coordinator();
  return coordinator ? meet_at(*coordinator, preview.real("jax_distributed_initialization_timeout"))
                     : nullptr;
}

}  // namespace

int train_command(const ConfigSources& sources) {
  constexpr int kSignalStatus = 128;
  const Stopwatch since_launch;
  Processes processes(connect_processes(sources));
  if (processes.rank() != 0) log_only_errors();
  const int signal = processes.guard([&] {
    ConfigSources agreed = sources;
    agree_on_sources(agreed, processes);
    const StartedJob job = start_job(agreed, Job::kTrain, processes);
    Yardstick yardstick = plan::yardstick_for(job.config, *job.backend, job.devices);
    yardstick.since_launch = since_launch;
    return processes.guard([&] { return train(job.config, *job.backend, processes, yardstick); });
  });
  processes.leave();
  return signal == 0 ? 0 : kSignalStatus + signal;
}

}  // namespace weft
