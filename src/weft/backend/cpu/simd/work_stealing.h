#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "weft/backend/cpu/event_count.h"
#include "weft/backend/cpu/simd/packed_matmul.h"
#include "weft/base/function_ref.h"

namespace weft::cpu {

// Lets threads that have finished their matmuls take over rows of the others'. Cores differ in
// speed, by their kind or by what else runs on them, so equal shares do not end together.
class WorkStealing {
 public:
  // Runs `own_work`, and then what others hand over, until no thread has any work left.
  void take_part(FunctionRef<void()> own_work, FunctionRef<void(const PackedMatmul&)> multiply);

  bool is_wanted() const { return is_wanted_.load(std::memory_order_relaxed); }
  // From within take_part(). If it is refused, the caller keeps the work.
  bool offer(const PackedMatmul& rest);

 private:
  // Waits. None means that all work is done.
  std::optional<PackedMatmul> next_offer();

  std::mutex mutex_;
  std::optional<PackedMatmul> offered_;
  int idle_ = 0;
  std::atomic<int> busy_ = 0;
  std::atomic<bool> is_wanted_ = false;  // A thread is idle, and nothing is offered.
  EventCount changed_;
};

}  // namespace weft::cpu
