#pragma once

#include <optional>
#include <string>

#include "weft/base/error.h"
#include "weft/base/stop_signal.h"
#include "weft/cluster/launcher_hold.h"
#include "weft/cluster/processes.h"

namespace weft {

// Turns signals, and failures that leave the weights sound, into a stop that all ranks make after
// the same step, so that they can save first.
class Stopping {
 public:
  explicit Stopping(Processes& processes) : processes_(processes) {}

  // Runs `work`, and holds back an Error of this rank's until finish().
  template <typename Work>
  void deferring_failure(const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      if (!failure_) failure_ = error.what();
    }
  }

  // Asks the other ranks, so all must call it together.
  bool is_agreed();
  // Once the run is saved. Returns the signal that stopped it, or 0, or throws the failure.
  int finish();

 private:
  Processes& processes_;
  StopSignal signal_;
  LauncherHold launcher_;
  std::optional<std::string> failure_;
  int64_t reason_ = 0;  // A signal's number, or kFailure.
};

}  // namespace weft
