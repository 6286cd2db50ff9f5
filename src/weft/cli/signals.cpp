#include "weft/cli/signals.h"

#include <array>
#include <csignal>

#include "weft/base/stop_signal.h"

namespace weft {
namespace {

// Terminals and schedulers send these, and each would otherwise end the process.
constexpr std::array kStopSignals = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU};

std::array<struct sigaction, kStopSignals.size()> earlier_actions;
bool ignores_closed_pipes = false;

void note_signal(int number, siginfo_t* info, void* /*context*/) {
  request_stop(number, info->si_code == SI_USER ? info->si_pid : 0);
}

void install_handlers() {
  if (ignores_closed_pipes) std::signal(SIGPIPE, SIG_IGN);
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

void restore_handlers() {
  for (size_t i = 0; i < kStopSignals.size(); ++i)
    sigaction(kStopSignals[i], &earlier_actions[i], nullptr);
}

}  // namespace

void handle_stop_signals() {
  observe_heeding([](bool is_heeded) { is_heeded ? install_handlers() : restore_handlers(); });
}

void outlive_closed_pipes() { ignores_closed_pipes = true; }

}  // namespace weft
