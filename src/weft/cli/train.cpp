#include "weft/base/stop_signal.h"
#include "weft/cli/commands.h"
#include "weft/cli/signals.h"
#include "weft/plan/yardstick.h"
#include "weft/train/trainer.h"

namespace weft {

int train_command(const ConfigSources& sources) {
  const Stopwatch since_launch;
  outlive_closed_pipes();
  return run_job(sources, Job::kTrain, [&](const StartedJob& job, Processes& processes) {
    Yardstick yardstick = plan::yardstick_for(job.config, *job.backend, job.devices);
    yardstick.since_launch = since_launch;
    return status_after_signal(
        train(job.config, job.checkpoints, *job.backend, processes, yardstick));
  });
}

}  // namespace weft
