#include "weft/base/worker.h"

namespace weft {

Worker::~Worker() {
  if (!thread_.joinable()) return;
  submit([this] { is_closing_ = true; });
  thread_.join();
}

std::future<void> Worker::submit(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
  changed_.notify_one();
  return tasks_.emplace_back(std::move(task)).get_future();
}

void Worker::serve() {
  while (!is_closing_) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !tasks_.empty(); });
    std::packaged_task<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace weft
