#pragma once

#include <functional>

#include "weft/backend/cpu/links.h"
#include "weft/base/worker.h"
#include "weft/graph/device_group.h"

namespace weft::cpu {

class Recorder;

// One of a process's devices, as its kernels see it. Its communication runs in the order in which
// it is asked for, and every device asks in the same order, so none can wait for ever.
class Device {
 public:
  Device(int64_t number, Links& links) : number_(number), links_(links) {}

  int64_t number() const { return number_; }

  // Runs `communicate` on a second thread, while kernels go on. Returns a ticket for finish().
  int64_t start(std::function<void()> communicate);
  void finish(int64_t ticket);
  void finish_all() { finish(started_); }
  // After a failure: waits until the second thread has let go of the program's memory.
  void drain();

  // Sends each other member of the group the `bytes` at `sent + i * stride`, where i is its index,
  // and receives theirs at `received + i * bytes`. A member's own is copied.
  // Call it within start(), or after finish_all().
  void swap(const DeviceGroup& group, std::byte* sent, int64_t stride, std::byte* received,
            int64_t bytes);
  void shift(const DeviceGroup& group, int64_t places, std::byte* sent, std::byte* received,
             int64_t bytes);

  Recorder* recorder = nullptr;  // Unless it is being profiled.

 private:
  int64_t number_;
  Links& links_;
  int64_t started_ = 0;
  std::deque<std::future<void>> in_flight_;
  std::atomic<bool> is_waiting_ = true;
  Worker courier_;
};

}  // namespace weft::cpu
