#pragma once

#include <string>

#include "weft/base/log.h"

namespace weft {

// Takes the log in place of the standard streams, in a program that embeds Weft. Any thread may
// call it, but only one at a time, and it must not log.
class LogReceiver {
 public:
  virtual ~LogReceiver() = default;

  // With its prefix, and without secrets or a newline. It must not throw.
  virtual void take_line(LogLevel level, const std::string& text) = 0;
  // An empty text removes the status line. For any other it may throw, to end the work at hand.
  virtual void take_status(const std::string& text) = 0;
};

// Null gives the log back to the streams. Once it returns, the last receiver is no longer called.
void set_log_receiver(LogReceiver* receiver);

}  // namespace weft
