#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "weft/cluster/processes.h"

namespace weft::cpu {

struct Message {
  int64_t device;  // The other end.
  std::span<std::byte> bytes;
};

// Carries messages between devices: by a copy within this process, and over the network beyond it.
class Links {
 public:
  Links(Processes& processes, int local_devices)
      : processes_(processes), local_devices_(local_devices) {}

  // Returns once all have arrived, and what was sent may be overwritten.
  void exchange(int64_t device, const std::vector<Message>& sends,
                const std::vector<Message>& receives, const std::atomic<bool>& is_urgent);

  // After a device has failed: makes the others throw instead of waiting for it.
  void cut();

 private:
  using Route = std::pair<int64_t, int64_t>;  // From, to.

  int rank_of(int64_t device) const { return static_cast<int>(device / local_devices_); }
  bool is_local(const Message& message) const {
    return rank_of(message.device) == processes_.rank();
  }
  Processes::Tickets start_remote(int64_t device, const std::vector<Message>& sends,
                                  const std::vector<Message>& receives);
  // Waits until a route does or does not hold a message, and returns that.
  const std::byte* await(const Route& route, bool is_posted);
  void post(const Route& route, const std::byte* bytes);

  Processes& processes_;
  int local_devices_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Route, const std::byte*> posted_;
  bool is_cut_ = false;
};

}  // namespace weft::cpu
