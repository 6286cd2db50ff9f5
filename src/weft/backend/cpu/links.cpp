#include "weft/backend/cpu/links.h"

#include <algorithm>
#include <cstring>

namespace weft::cpu {

void Links::exchange(int64_t device, const std::vector<Message>& sends,
                     const std::vector<Message>& receives, const std::atomic<bool>& is_urgent) {
  guard([&] {
    Processes::Tickets tickets = start_remote(device, sends, receives);
    Desk& own = desk_of(device);
    std::unique_lock lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    for (const Message& to : sends) {
      if (!is_local(to)) continue;
      ++own.uncollected;
      desk_of(to.device).inbox[device] = to.bytes.data();
      wake(desk_of(to.device));
    }
    await(own, lock, [&] {
      return std::all_of(receives.begin(), receives.end(), [&](const Message& from) {
        return !is_local(from) || own.inbox.contains(from.device);
      });
    });
    for (const Message& from : receives) {
      if (!is_local(from)) continue;
      const std::byte* bytes = own.inbox.extract(from.device).mapped();
      lock.unlock();
      std::memcpy(from.bytes.data(), bytes, from.bytes.size());
      lock.lock();
      --desk_of(from.device).uncollected;
      wake(desk_of(from.device));
    }
    lock.unlock();
    processes_.wait(std::move(tickets), is_urgent);
    lock.lock();
    await(own, lock, [&] { return own.uncollected == 0; });
  });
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

void Links::await(Desk& desk, std::unique_lock<std::mutex>& lock,
                  std::function<bool()> condition) const {
  desk.awaited = std::move(condition);
  desk.bell.wait(lock, [&] { return failure_ || desk.awaited(); });
  desk.awaited = nullptr;
  if (failure_) std::rethrow_exception(failure_);
}

void Links::wake(Desk& desk) {
  if (desk.awaited && desk.awaited()) desk.bell.notify_one();
}

void Links::guard(FunctionRef<void()> work) {
  try {
    processes_.guard(work);
  } catch (...) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
    for (Desk& desk : desks_) desk.bell.notify_one();
    throw;
  }
}

}  // namespace weft::cpu
