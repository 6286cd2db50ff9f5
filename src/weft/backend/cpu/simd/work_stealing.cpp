#include "weft/backend/cpu/simd/work_stealing.h"

#include <utility>

namespace weft::cpu {

void WorkStealing::take_part(FunctionRef<void()> own_work,
                             FunctionRef<void(const PackedMatmul&)> multiply) {
  ++busy_;
  own_work();
  while (const std::optional<PackedMatmul> rest = next_offer()) multiply(*rest);
}

bool WorkStealing::offer(const PackedMatmul& rest) {
  {
    const std::scoped_lock lock(mutex_);
    if (!is_wanted_) return false;
    offered_ = rest;
    is_wanted_ = false;
  }
  changed_.notify();
  return true;
}

// Whoever makes an offer comes here later, so none is left lying.
std::optional<PackedMatmul> WorkStealing::next_offer() {
  std::unique_lock lock(mutex_);
  ++idle_;
  if (--busy_ == 0) changed_.notify();
  while (!offered_ && busy_ > 0) {
    is_wanted_ = true;
    lock.unlock();
    changed_.wait_until([&] { return !is_wanted_ || busy_ == 0; });
    lock.lock();
  }
  is_wanted_ = --idle_ > 0;
  if (offered_) ++busy_;
  return std::exchange(offered_, std::nullopt);
}

}  // namespace weft::cpu
