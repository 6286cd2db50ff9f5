#include "weft/base/stop_signal.h"

#include <atomic>
#include <csignal>

namespace weft {
namespace {

std::atomic<int> received_signal{0};

// Schedulers repeat SIGTERM, and it must not cut a save short.
void handle(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  action.sa_flags |= SA_RESETHAND;
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace

StopSignal::StopSignal() {
  received_signal = 0;
  handle([](int number) { received_signal = number; });
}

StopSignal::~StopSignal() { handle(SIG_DFL); }

int StopSignal::received() { return received_signal; }

}  // namespace weft
