#include "weft/backend/cpu/event_count.h"

#include <linux/futex.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <cstdlib>

namespace weft::cpu {
namespace {

std::chrono::microseconds longest_spin() {
  static const bool kIsPassive = [] {
    const char* policy = std::getenv("OMP_WAIT_POLICY");
    return policy != nullptr && strcasecmp(policy, "passive") == 0;
  }();
  return std::chrono::microseconds(kIsPassive ? 0 : 100);
}

void pause_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

bool spin_until(FunctionRef<bool()> holds) {
  constexpr int kLooksPerClockRead = 32;
  const auto look = [&] {
    for (int turn = 0; turn < kLooksPerClockRead; ++turn, pause_core()) {
      if (holds()) return true;
    }
    return false;
  };
  if (look()) return true;
  const auto end = std::chrono::steady_clock::now() + longest_spin();
  while (std::chrono::steady_clock::now() < end) {
    if (look()) return true;
  }
  return false;
}

}  // namespace

// The futex is called directly because std::atomic::wait yields first.
void EventCount::wait_until(FunctionRef<bool()> holds) {
  while (!spin_until(holds)) {
    const uint32_t seen = word_.fetch_or(1) | 1;
    if (holds()) return;
    syscall(SYS_futex, &word_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
  }
}

void EventCount::notify() {
  uint32_t seen = word_;
  if (seen % 2 == 1 && word_.compare_exchange_strong(seen, seen + 1))
    syscall(SYS_futex, &word_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace weft::cpu
