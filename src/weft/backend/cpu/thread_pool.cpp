#include "weft/backend/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "weft/backend/cpu/float_mode.h"

namespace weft::cpu {
namespace {

constexpr uint64_t kGateOpen = uint64_t{1} << 24;
constexpr uint64_t kGateEnding = kGateOpen << 1;
constexpr uint64_t kGateRegion = kGateOpen << 2;

uint64_t workers_within(uint64_t gate) { return gate % kGateOpen; }

// Two threads of a pool on one core only take turns. The kernel wakes a thread beside its waker if
// no core is idle, and seldom parts them again.
void leave_core(int core) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

}  // namespace

ThreadPool::ThreadPool(int threads, void (*prepare)(int, int)) : queues_(threads) {
  try {
    for (int worker = 1; worker < threads; ++worker) {
      workers_.emplace_back([this, prepare, worker, threads] {
        prepare(worker, threads);
        serve(worker);
      });
    }
  } catch (...) {
    end_workers();
    throw;
  }
}

ThreadPool::~ThreadPool() { end_workers(); }

void ThreadPool::end_workers() {
  gate_ += kGateRegion + kGateEnding;
  opened_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::bind(int worker, const cpu_set_t& cores) {
  const pthread_t thread = worker == 0 ? pthread_self() : workers_.at(worker - 1).native_handle();
  pthread_setaffinity_np(thread, sizeof(cores), &cores);
}

std::exception_ptr ThreadPool::run(int64_t tasks, Order order, Body body) {
  const int64_t queues = order == Order::kOneQueue ? 1 : std::min<int64_t>(tasks, size());
  for (int64_t index = 0; index < queues; ++index) {
    queues_[index].next.store(tasks * index / queues, std::memory_order_relaxed);
    queues_[index].end = tasks * (index + 1) / queues;
  }
  body_ = &body;
  queues_in_use_ = static_cast<int>(queues);
  float_mode_ = float_mode();
  owner_core_.store(sched_getcpu(), std::memory_order_relaxed);
  gate_ += kGateRegion + kGateOpen;
  opened_.notify();
  take_tasks(0);
  if (workers_within(gate_ -= kGateOpen) > 0)
    emptied_.wait_until([&] { return workers_within(gate_) == 0; });
  return std::exchange(failure_, nullptr);
}

void ThreadPool::serve(int worker) {
  for (uint64_t region = 0;;) {
    uint64_t gate = 0;
    opened_.wait_until([&] { return (gate = gate_) / kGateRegion != region; });
    if ((gate & kGateEnding) != 0) return;
    region = gate / kGateRegion;
    if (const int core = sched_getcpu(); core == owner_core_.load(std::memory_order_relaxed))
      leave_core(core);
    if ((gate & kGateOpen) == 0) continue;
    if (gate = ++gate_; (gate & kGateOpen) != 0) {
      region = gate / kGateRegion;
      if (float_mode() != float_mode_) set_float_mode(float_mode_);
      take_tasks(worker);
    }
    if (gate = --gate_; workers_within(gate) == 0 && (gate & kGateOpen) == 0) emptied_.notify();
  }
}

// The owner looks in every queue. A worker stops at the first that others have emptied, since they
// go on from there.
void ThreadPool::take_tasks(int worker) {
  const int queues = queues_in_use_;
  const Body body = *body_;
  for (int turn = 0; turn < queues; ++turn) {
    Queue& queue = queues_[(worker + turn) % queues];
    bool has_helped = false;
    while (queue.next.load(std::memory_order_relaxed) < queue.end) {
      const int64_t task = queue.next.fetch_add(1, std::memory_order_relaxed);
      if (task >= queue.end) break;
      has_helped = true;
      try {
        body(task, worker);
      } catch (...) {
        const std::lock_guard lock(failure_mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
    }
    if (worker > 0 && turn > 0 && !has_helped) return;
  }
}

}  // namespace weft::cpu
