#pragma once

#include <atomic>
#include <cstdint>

#include "weft/base/function_ref.h"

namespace weft::cpu {

// Lets threads wait for a condition on sequentially consistent atomics. They spin for about as
// long as sleeping would cost, and then sleep, since the thread that they wait for may have no
// core. They never yield, which on a busy core gives up a whole time slice.
class EventCount {
 public:
  void wait_until(FunctionRef<bool()> holds);
  // After making the condition hold. It makes no system call unless a thread has fallen asleep.
  void notify();

 private:
  std::atomic<uint32_t> word_ = 0;  // Odd if a thread sleeps on it.
};

}  // namespace weft::cpu
