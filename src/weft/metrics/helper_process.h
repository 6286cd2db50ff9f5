#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "weft/base/text.h"

namespace weft {

// A program that exchanges lines with this one, through a socket that is its standard input. It has
// a session of its own, so Ctrl-C does not reach it.
class HelperProcess {
 public:
  // Throws if it cannot be started.
  explicit HelperProcess(Strings command);
  HelperProcess(const HelperProcess&) = delete;
  // Ends its input, gives it a few seconds to exit, and kills what is left of it.
  ~HelperProcess();

  // Never waits: what the helper is not ready for is held back. False if it has ended.
  bool send(std::string_view line);
  size_t held_bytes() const { return unsent_.size(); }

  // Sends what is held back while it waits for a line. Nothing if the time passes first. Throws if
  // the helper has ended without one.
  std::optional<std::string> receive(double seconds);

 private:
  bool send_held();
  // Waits up to so long for more of its output. False at the end of that.
  bool read_more(double seconds);

  int socket_ = -1;
  pid_t pid_ = 0;
  std::string unsent_;
  std::string received_;
};

}  // namespace weft
