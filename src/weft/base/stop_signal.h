#pragma once

namespace weft {

// While it lives, SIGTERM, Ctrl-C, a hang-up, SIGUSR1, SIGUSR2 and SIGXCPU only ask the job to
// stop. A second Ctrl-C ends the process at once.
class StopSignal {
 public:
  StopSignal();
  StopSignal(const StopSignal&) = delete;
  ~StopSignal();

  // The signal's number, or 0.
  static int received();
  // The process that sent it, or 0.
  static int sender();
};

// The exit status of a job that stopped on that signal, or on none.
constexpr int status_after_signal(int number) { return number == 0 ? 0 : 128 + number; }

}  // namespace weft
