#include <chrono>
#include <cstdlib>
#include <thread>

#include "weft/base/log.h"
#include "weft/checkpoint/reader.h"
#include "weft/cli/commands.h"
#include "weft/config/fine_tuning.h"

namespace weft {
namespace {

// Unwinding flushes the metrics and releases the run's folder, but a plugin may wait for ever for
// the lost rank. A checkpoint appears whole or not at all, whenever the process ends.
void exit_soon() {
  std::thread([] {
    std::this_thread::sleep_for(std::chrono::seconds(2));
    std::_Exit(1);
  }).detach();
}

// Which step a run's folder means.
void log_model(const Config& config) {
  const std::string path = weights_path(config);
  if (!path.empty() && !config.flag("log_config"))
    log_info("model: {}", is_at_hand(path) ? locate_checkpoint(path) : path);
}

}  // namespace

int with_processes(const ConfigSources& sources, FunctionRef<int(Processes&)> work) {
  Processes processes(connect_processes(sources), exit_soon);
  if (processes.rank() != 0) log_only_errors();
  try {
    const int status = processes.guard([&] { return work(processes); });
    processes.leave();
    return status;
  } catch (const PeerLost&) {
    std::_Exit(1);  // The cause is logged, and libraries' exit handlers may wait for that rank.
  }
}

int run_job(const ConfigSources& sources, Job job,
            FunctionRef<int(const JobSpec&, Runtime&)> work) {
  return with_processes(sources, [&](Processes& processes) {
    const JobSpec spec = resolve_job(sources, job, processes);
    if (job == Job::kDecode || job == Job::kEvaluate) log_model(spec.config);
    Runtime runtime = open_runtime(spec, processes);
    return processes.guard([&] { return work(spec, runtime); });
  });
}

}  // namespace weft
