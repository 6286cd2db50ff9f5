#include <chrono>
#include <cstdlib>
#include <thread>

#include "weft/base/log.h"
#include "weft/cli/commands.h"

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

}  // namespace

int run_job(const ConfigSources& sources, Job job,
            FunctionRef<int(const StartedJob&, Processes&)> work) {
  Processes processes(connect_processes(sources), exit_soon);
  if (processes.rank() != 0) log_only_errors();
  try {
    const int status = processes.guard([&] {
      const StartedJob started(resolve_job(sources, job, processes), processes);
      return processes.guard([&] { return work(started, processes); });
    });
    processes.leave();
    return status;
  } catch (const PeerLost&) {
    std::_Exit(1);  // The cause is logged, and libraries' exit handlers may wait for that rank.
  }
}

}  // namespace weft
