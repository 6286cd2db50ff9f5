#include "weft/train/stopping.h"

#include "weft/base/output.h"

namespace weft {

bool Stopping::is_agreed() {
  constexpr int kFailure = 1000;
  // Ctrl-C also ends a `tee`, and a hang-up the terminal, so a signal explains lost output.
  const int signal = StopSignal::received();
  if (signal == 0 && !failure_ && output_has_failed())
    failure_ = "standard output cannot be written: its pipe has closed, or its disk is full";
  if (reason_ == 0) reason_ = -processes_.minimum(failure_ ? -kFailure : -signal);
  launcher_.ranks_met(reason_ != 0);
  return reason_ != 0;
}

int Stopping::finish() {
  // No rank lets the launcher go before all have saved.
  for (const std::string& failure : processes_.all_gather(Channel::kMain, failure_.value_or(""))) {
    if (!failure.empty()) throw Error(failure);
  }
  return static_cast<int>(reason_);
}

}  // namespace weft
