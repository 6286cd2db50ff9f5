#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace weft {

// A thread that runs tasks in the order given, and finishes them before it ends.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  ~Worker();

  std::future<void> submit(std::function<void()> task);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> tasks_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace weft
