#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

namespace weft {

// Gives each of a server's sockets a deadline while the server waits for its client, so that idle
// and slow clients cannot keep others out. Any thread may call. The module `server` links no
// library of Weft's, so all is inline.
class Connections {
 public:
  Connections(size_t limit, int timeout_seconds) : limit_(limit), timeout_(timeout_seconds) {}

  // Past the limit, the one whose deadline is nearest makes room.
  void add(int socket) {
    const std::lock_guard lock(mutex_);
    deadlines_[socket] = now() + timeout_;
    if (deadlines_.size() > limit_)
      drop(std::ranges::min_element(deadlines_, {}, &Deadlines::value_type::second));
  }

  // Before the socket is closed.
  void remove(int socket) {
    const std::lock_guard lock(mutex_);
    deadlines_.erase(socket);
  }

  // It is the server's turn, which has no deadline.
  void hold(int socket) {
    change(socket, [](Time) { return Time::max(); });
  }

  // It is the client's turn, in which it has so many bytes to read.
  void await(int socket, size_t bytes = 0) {
    change(socket, [&](Time) { return now() + timeout_ + time_for(bytes); });
  }

  // Bytes that arrive earn time, but none to save up.
  void credit(int socket, size_t bytes) {
    change(socket, [&](Time due) { return std::min(due + time_for(bytes), now() + timeout_); });
  }

  void drop_overdue() {
    const std::lock_guard lock(mutex_);
    for (auto next = deadlines_.begin(); next != deadlines_.end();) {
      if (const auto entry = next++; entry->second < now()) drop(entry);
    }
  }

 private:
  using Time = std::chrono::duration<double>;
  using Deadlines = std::map<int, Time>;

  static Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

  static Time time_for(size_t bytes) {
    constexpr double kLeastBytesPerSecond = 8 << 10;
    return Time(static_cast<double>(bytes) / kLeastBytesPerSecond);
  }

  template <typename Change>
  void change(int socket, const Change& changed) {
    const std::lock_guard lock(mutex_);
    if (const auto entry = deadlines_.find(socket); entry != deadlines_.end())
      entry->second = changed(entry->second);
  }

  // The connection's own thread then wakes, and closes it.
  void drop(Deadlines::iterator entry) {
    ::shutdown(entry->first, SHUT_RDWR);
    deadlines_.erase(entry);
  }

  size_t limit_;
  Time timeout_;
  std::mutex mutex_;
  Deadlines deadlines_;
};

}  // namespace weft
