#include "weft/backend/cpu/links.h"

#include <cstring>

#include "weft/base/error.h"

namespace weft::cpu {

void Links::exchange(int64_t device, const std::vector<Message>& sends,
                     const std::vector<Message>& receives, const std::atomic<bool>& is_urgent) {
  Processes::Tickets tickets = start_remote(device, sends, receives);
  for (const Message& to : sends) {
    if (is_local(to)) post({device, to.device}, to.bytes.data());
  }
  for (const Message& from : receives) {
    if (!is_local(from)) continue;
    std::memcpy(from.bytes.data(), await({from.device, device}, true), from.bytes.size());
    post({from.device, device}, nullptr);
  }
  processes_.wait(std::move(tickets), is_urgent);
  for (const Message& to : sends) {
    if (is_local(to)) await({device, to.device}, false);
  }
}

Processes::Tickets Links::start_remote(int64_t device, const std::vector<Message>& sends,
                                       const std::vector<Message>& receives) {
  const auto transfers = [&](const std::vector<Message>& messages, bool is_sent) {
    std::vector<Processes::Transfer> remote;
    for (const Message& message : messages) {
      if (is_local(message)) continue;
      const int64_t from = (is_sent ? device : message.device) % local_devices_;
      const int64_t to = (is_sent ? message.device : device) % local_devices_;
      const int tag = static_cast<int>(Channel::kFirstForDevices) +
                      static_cast<int>(from * local_devices_ + to);
      remote.push_back({rank_of(message.device), tag, message.bytes});
    }
    return remote;
  };
  return processes_.start(transfers(sends, true), transfers(receives, false));
}

const std::byte* Links::await(const Route& route, bool is_posted) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_cut_ || (posted_[route] != nullptr) == is_posted; });
  if (is_cut_) fail("another device has failed");
  return posted_[route];
}

void Links::post(const Route& route, const std::byte* bytes) {
  const std::lock_guard lock(mutex_);
  posted_[route] = bytes;
  changed_.notify_all();
}

void Links::cut() {
  const std::lock_guard lock(mutex_);
  is_cut_ = true;
  changed_.notify_all();
}

}  // namespace weft::cpu
