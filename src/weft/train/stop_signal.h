#pragma once

namespace weft {

// While it lives, the first SIGTERM or SIGINT only asks the job to stop. A second Ctrl-C ends the
// process at once.
class StopSignal {
 public:
  StopSignal();
  StopSignal(const StopSignal&) = delete;
  ~StopSignal();

  // The signal's number, or 0.
  static int received();
};

}  // namespace weft
