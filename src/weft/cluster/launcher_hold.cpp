#include "weft/cluster/launcher_hold.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <limits>

#include "weft/base/environment.h"
#include "weft/base/stop_signal.h"
#include "weft/base/text.h"

namespace weft {
namespace {

bool is_launcher(int process) {
  std::string name;
  std::ifstream(fmt::format("/proc/{}/comm", process)) >> name;
  return name.starts_with("mpirun") || name.starts_with("mpiexec") ||
         contains({"orterun", "orted", "prterun", "prted"}, name);
}

// The launcher reads no output while it ends a job, so the main thread may be stuck in a write.
// The signal restarts that write, on the error stream, which still has room.
void unblock_output(pthread_t writer) {
  pollfd output = {STDOUT_FILENO, POLLOUT, 0};
  if (poll(&output, 1, 0) != 0) return;
  dup2(STDERR_FILENO, STDOUT_FILENO);
  pthread_kill(writer, SIGUSR2);
}

}  // namespace

LauncherHold::LauncherHold() {
  if (environment_variable("OMPI_COMM_WORLD_SIZE"))
    watcher_ = std::jthread(
        [this, writer = pthread_self()](const std::stop_token& token) { watch(token, writer); });
}

void LauncherHold::ranks_met(bool are_stopping) {
  constexpr double kSlack = 3;
  patience_seconds_ =
      are_stopping ? std::numeric_limits<double>::infinity()
                   : std::max<double>(patience_seconds_, kSlack * (since_meeting_.seconds() + 1));
  since_meeting_ = Stopwatch();
}

void LauncherHold::watch(const std::stop_token& token, pthread_t writer) const {
  const auto pause = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return !token.stop_requested();
  };
  while (StopSignal::sender() == 0 || !is_launcher(StopSignal::sender())) {
    if (!pause()) return;
  }
  // The shell sees its input end however this process does, so the launcher always goes on.
  const std::string script =
      fmt::format("trap '' HUP INT TERM; kill -STOP {0}; read -r _; kill -CONT {0} 2>/dev/null",
                  StopSignal::sender());
  std::FILE* shell = popen(script.c_str(), "we");
  if (shell == nullptr) return;
  for (const Stopwatch held; held.seconds() < patience_seconds_ && pause();) unblock_output(writer);
  pclose(shell);
}

}  // namespace weft
