#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/cli/commands.h"
#include "weft/cluster/agreement.h"
#include "weft/cluster/launcher.h"
#include "weft/train/trainer.h"

namespace weft {

int train_command(const ConfigSources& sources) {
  constexpr int kSignalStatus = 128;
  Processes processes(launched_processes() > 1 ? connect_launched_processes() : nullptr);
  if (processes.rank() != 0) log_only_errors();
  const int signal = processes.guard([&] {
    ConfigSources agreed = sources;
    agree_on_sources(agreed, processes);
    const Config config = load_job_config(agreed, Job::kTrain);
    require_same_config(config, processes);
    processes.set_timeout(config.real("rank_timeout_seconds"));
    return train(config, *start_job(config, processes), processes);
  });
  processes.leave();
  return signal == 0 ? 0 : kSignalStatus + signal;
}

}  // namespace weft
