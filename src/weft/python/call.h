#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "weft/base/function_ref.h"
#include "weft/base/log_receiver.h"
#include "weft/config/load.h"

namespace weft::python {

// One call from Python. The log and the request to stop belong to the process, so only one may run
// at a time.
class Call : LogReceiver {
 public:
  // The kinds are "result", "log", "status" and "record". Any thread may call it.
  using Listener = std::function<void(const std::string& kind, const std::string& text)>;

  explicit Call(Listener listener) : listener_(std::move(listener)) {}

  // Meanwhile, the listener has the log and the records of metrics.
  void run(FunctionRef<void()> work);
  // Any thread may ask. Training saves first, and other work ends when it next shows progress.
  void stop();

 private:
  class Running;

  void take_line(LogLevel level, const std::string& text) override;
  void take_status(const std::string& text) override;

  Listener listener_;
  std::thread::id thread_;
  std::atomic<bool> is_stopped_ = false;
  std::atomic<bool> is_heeded_ = false;
};

// What the command line would make of these arguments.
ConfigSources sources_of(Strings arguments);

}  // namespace weft::python
