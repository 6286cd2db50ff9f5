#pragma once

#include <pthread.h>

#include <atomic>
#include <thread>

#include "weft/base/stopwatch.h"

namespace weft {

// Open MPI's launcher kills its ranks a second after it sends them SIGTERM, which is too soon to
// finish a step and save. While this lives, a launcher that sends that signal is suspended. It goes
// on when this object or this process ends. It needs a StopSignal, and a host program that names
// the sender of a signal and also handles SIGUSR2.
class LauncherHold {
 public:
  LauncherHold();

  // The ranks have just heard from one another. If they have agreed to stop, the hold lasts. If
  // they take much longer than usual to meet again, one has died, and the launcher is let go.
  void ranks_met(bool are_stopping);

 private:
  void watch(const std::stop_token& token, pthread_t writer) const;

  Stopwatch since_meeting_;
  std::atomic<double> patience_seconds_ = 0;
  std::jthread watcher_;
};

}  // namespace weft
