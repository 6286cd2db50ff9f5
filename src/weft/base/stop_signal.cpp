#include "weft/base/stop_signal.h"

#include <array>
#include <atomic>
#include <csignal>

namespace weft {
namespace {

// Terminals and schedulers send these, and each would otherwise end the process.
constexpr std::array kStopSignals = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU};

std::atomic<int> received_signal{0};
std::atomic<pid_t> sending_process{0};
std::array<struct sigaction, kStopSignals.size()> earlier_actions;

void note_signal(int number, siginfo_t* info, void* /*context*/) {
  if (info->si_code == SI_USER) sending_process = info->si_pid;
  int none = 0;
  received_signal.compare_exchange_strong(none, number);
}

}  // namespace

StopSignal::StopSignal() {
  received_signal = 0;
  sending_process = 0;
  for (size_t i = 0; i < kStopSignals.size(); ++i) {
    const int number = kStopSignals[i];
    sigaction(number, nullptr, &earlier_actions[i]);
    if (number == SIGHUP && earlier_actions[i].sa_handler == SIG_IGN) continue;  // By nohup.
    struct sigaction action = {};
    action.sa_sigaction = note_signal;
    // Schedulers repeat their signals, which must not cut a save short.
    action.sa_flags = SA_SIGINFO | SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0);
    sigaction(number, &action, nullptr);
  }
}

StopSignal::~StopSignal() {
  for (size_t i = 0; i < kStopSignals.size(); ++i)
    sigaction(kStopSignals[i], &earlier_actions[i], nullptr);
}

int StopSignal::received() { return received_signal; }
int StopSignal::sender() { return sending_process; }

}  // namespace weft
