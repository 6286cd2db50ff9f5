#include "weft/base/stop_signal.h"
#include "weft/cli/commands.h"
#include "weft/cli/signals.h"
#include "weft/job/training.h"
#include "weft/plan/hardware_peaks.h"

namespace weft {

int train_command(const ConfigSources& sources) {
  const Stopwatch since_launch;
  outlive_closed_pipes();
  return run_job(sources, Job::kTrain, [&](const JobSpec& job, Runtime& runtime) {
    HardwarePeaks peaks = plan::hardware_peaks(job.config, runtime.backend(), job.devices);
    peaks.since_launch = since_launch;
    return status_after_signal(train(job, runtime, peaks));
  });
}

}  // namespace weft
