#pragma once

namespace weft {

// Asks the work that heeds such requests to stop. `signal` is the positive number that the work
// reports, and `sender` the process that asked, if known. A signal handler may call it.
void request_stop(int signal, int sender = 0);

// A host program may have this called as work starts and ceases to heed them, to handle signals
// only meanwhile. It is set before any such work.
void observe_heeding(void (*observer)(bool is_heeded));

// While one lives, a request to stop is heeded. Those from before are forgotten.
class StopSignal {
 public:
  StopSignal();
  StopSignal(const StopSignal&) = delete;
  ~StopSignal();

  // The first request's number, or 0.
  static int received();
  // The last process known to have sent one, or 0.
  static int sender();
};

// The exit status of a job that stopped on that signal, or on none.
constexpr int status_after_signal(int number) { return number == 0 ? 0 : 128 + number; }

}  // namespace weft
