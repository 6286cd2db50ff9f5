#include "weft/python/call.h"

#include <csignal>

#include "weft/base/error.h"
#include "weft/base/secrets.h"
#include "weft/base/stop_signal.h"
#include "weft/base/utf8.h"
#include "weft/cli/secret_arguments.h"
#include "weft/cluster/launcher.h"
#include "weft/metrics/observer.h"

namespace weft::python {
namespace {

// It is no Error, so that nothing takes it for a failure to retry or to work around.
struct Cancelled : std::runtime_error {
  Cancelled() : std::runtime_error("the call was stopped") {}
};

Call* running_call = nullptr;

}  // namespace

class Call::Running {
 public:
  explicit Running(Call& call) {
    call.thread_ = std::this_thread::get_id();
    running_call = &call;
    // Work that starts to heed requests forgets the earlier ones, so this call's is made again.
    observe_heeding([](bool is_heeded) {
      running_call->is_heeded_ = is_heeded;
      if (running_call->is_stopped_) request_stop(SIGINT);
    });
    const StopSignal forgets_last_call;
    set_log_receiver(&call);
  }
  Running(const Running&) = delete;
  ~Running() {
    set_log_receiver(nullptr);
    observe_heeding(nullptr);
    running_call = nullptr;
  }
};

void Call::run(FunctionRef<void()> work) {
  const Running running(*this);
  const MetricsObserver observer(
      [this](int64_t /*step*/, std::string_view line) { listener_("record", std::string(line)); });
  try {
    work();
  } catch (const Error& error) {
    throw Error(to_valid_utf8(without_secrets(error.what())));
  }
}

void Call::stop() {
  is_stopped_ = true;
  request_stop(SIGINT);
}

void Call::take_line(LogLevel level, const std::string& text) {
  listener_(level == LogLevel::kResult ? "result" : "log", to_valid_utf8(text));
}

void Call::take_status(const std::string& text) {
  // Work that heeds the request stops by itself, and must be left to save.
  if (is_stopped_ && !is_heeded_ && !text.empty() && std::this_thread::get_id() == thread_)
    throw Cancelled();
  listener_("status", to_valid_utf8(text));
}

ConfigSources sources_of(Strings arguments) {
  if (const int processes = launched_processes(); processes > 1)
    fail("this is one of {} processes of a launcher; run the weft command under it", processes);
  arguments.insert(arguments.begin(), "weft");
  std::vector<char*> words;
  for (std::string& argument : arguments) words.push_back(argument.data());
  return {.arguments = take_arguments(static_cast<int>(words.size()), words.data()),
          .environment = process_environment()};
}

}  // namespace weft::python
