#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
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
      : processes_(processes), local_devices_(local_devices), desks_(local_devices) {}

  // Returns once all have arrived, and what was sent may be overwritten.
  void exchange(int64_t device, const std::vector<Message>& sends,
                const std::vector<Message>& receives, const std::atomic<bool>& is_urgent);

  // Runs a device's `work`. If that fails, every exchange throws the same instead of waiting for
  // it, now and later. With other ranks that is PeerLost.
  void guard(FunctionRef<void()> work);

 private:
  // A device's side of the exchanges within this process.
  struct Desk {
    std::map<int64_t, const std::byte*> inbox;  // By sender.
    size_t uncollected = 0;                     // Of what it has sent.
    std::function<bool()> awaited;  // Set while it sleeps, so that it is woken only once.
    std::condition_variable bell;
  };

  int rank_of(int64_t device) const { return static_cast<int>(device / local_devices_); }
  bool is_local(const Message& message) const {
    return rank_of(message.device) == processes_.rank();
  }
  Desk& desk_of(int64_t device) { return desks_[device % local_devices_]; }
  Processes::Tickets start_remote(int64_t device, const std::vector<Message>& sends,
                                  const std::vector<Message>& receives);
  void await(Desk& desk, std::unique_lock<std::mutex>& lock, std::function<bool()> condition) const;
  static void wake(Desk& desk);

  Processes& processes_;
  int local_devices_;
  std::mutex mutex_;
  std::vector<Desk> desks_;
  std::exception_ptr failure_;
};

}  // namespace weft::cpu
