#include "weft/base/log.h"
#include "weft/cli/commands.h"

namespace weft {

int run_job(const ConfigSources& sources, Job job,
            FunctionRef<int(const StartedJob&, Processes&)> work) {
  Processes processes(connect_processes(sources));
  if (processes.rank() != 0) log_only_errors();
  const int status = processes.guard([&] {
    const StartedJob started(resolve_job(sources, job, processes), processes);
    return processes.guard([&] { return work(started, processes); });
  });
  processes.leave();
  return status;
}

}  // namespace weft
