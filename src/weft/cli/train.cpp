#include "weft/base/stop_signal.h"
#include "weft/cli/commands.h"
#include "weft/cli/signals.h"
#include "weft/job/training.h"
#include "weft/plan/yardstick.h"

namespace weft {

int train_command(const ConfigSources& sources) {
  const Stopwatch since_launch;
  outlive_closed_pipes();
  return run_job(sources, Job::kTrain, [&](const JobSpec& job, Runtime& runtime) {
    Yardstick yardstick = plan::yardstick_for(job.config, runtime.backend(), job.devices);
    yardstick.since_launch = since_launch;
    return status_after_signal(train(job, runtime, yardstick));
  });
}

}  // namespace weft
