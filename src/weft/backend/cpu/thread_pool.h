#pragma once

#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "weft/backend/cpu/event_count.h"
#include "weft/base/function_ref.h"

namespace weft::cpu {

// Workers that help one thread, their owner, which is worker 0. Tasks are claimed and never
// assigned, so the owner does not wait for a worker that has no core unless it is within a task.
class ThreadPool {
 public:
  using Body = FunctionRef<void(int64_t task, int worker)>;

  enum class Order {
    kOneQueue,   // Tasks start in order.
    kStretches,  // Each thread walks a stretch of its own, and then helps with the next ones.
  };

  // Each new thread first calls `prepare`.
  ThreadPool(int threads, void (*prepare)(int worker, int threads));
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(queues_.size()); }
  // False in the child of a fork, which has none of the workers.
  bool has_its_threads() const { return process_ == getpid(); }
  void bind(int worker, const cpu_set_t& cores);

  // Runs each task once, in the owner's float mode. Returns what a task threw, if any did.
  std::exception_ptr run(int64_t tasks, Order order, Body body);

 private:
  static constexpr int kCacheLines = 128;  // Processors fetch them in pairs.

  struct alignas(kCacheLines) Queue {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void serve(int worker);
  void take_tasks(int worker);
  void end_workers();

  // A region's number, whether it admits workers, and how many are in it.
  alignas(kCacheLines) std::atomic<uint64_t> gate_ = 0;
  const Body* body_ = nullptr;
  int queues_in_use_ = 0;
  uint64_t float_mode_ = 0;
  std::atomic<int> owner_core_ = -1;
  EventCount opened_;
  EventCount emptied_;

  alignas(kCacheLines) std::vector<Queue> queues_;
  std::vector<std::thread> workers_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  pid_t process_ = getpid();
};

}  // namespace weft::cpu
