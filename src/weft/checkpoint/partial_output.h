#pragma once

#include <optional>

#include "weft/base/error.h"
#include "weft/base/stop_signal.h"
#include "weft/checkpoint/claim.h"

namespace weft {

// A signal has asked the work to stop.
class Interrupted : public Error {
 public:
  explicit Interrupted(int number)
      : Error("stopped by a signal, with nothing written"), signal(number) {}

  int signal;
};

// The folder of a model that is being written. Unless finish() is called, nothing of it stays; and
// what a killed process left is cleared by the next.
class PartialOutput {
 public:
  // Throws unless the destination is new, empty or such a leftover, and can be written.
  explicit PartialOutput(const std::string& destination);
  PartialOutput(const PartialOutput&) = delete;
  ~PartialOutput();

  // Where to write.
  const std::string& folder() const { return folder_; }
  // Throws Interrupted after SIGTERM or Ctrl-C.
  static void stop_if_asked();
  void finish();

 private:
  void clear() const;

  StopSignal stop_signal_;
  std::string destination_;
  std::string folder_;
  std::optional<Claim> claim_;
};

}  // namespace weft
