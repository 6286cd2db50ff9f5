#pragma once

#include <deque>

#include "weft/backend/cpu/device.h"
#include "weft/backend/cpu/pages.h"
#include "weft/backend/cpu/placement.h"

namespace weft::cpu {

// A process's devices, each with a workspace and a pool of threads.
class LocalDevices {
 public:
  LocalDevices(Processes& processes, int count, int threads_each);

  int count() const { return static_cast<int>(slots_.size()); }
  Device& at(int index) { return slots_[index].device; }
  Placement& placement(int index) { return slots_[index].placement; }
  // Runs `work` for all devices at once, and rethrows the first failure once all are idle.
  void run(int64_t workspace_bytes,
           FunctionRef<void(int index, Device& device, std::byte* workspace)> work);

 private:
  struct Slot {
    Slot(int64_t number, Links& links) : device(number, links) {}

    Placement placement;
    Pages workspace;
    Device device;
    Worker worker;
  };

  int threads_each_;
  Links links_;
  std::deque<Slot> slots_;
};

}  // namespace weft::cpu
