#pragma once

#include <sched.h>

#include <cstdint>

#include "weft/backend/host.h"

// Each thread that shares out work has a pool of its own. A sum is cut by size and never by the
// number of threads, so that it keeps its order on every machine. Any thread may get any task, so
// no task may wait for another to start. Within a task, further tasks run in turn on its thread.
// oneDNN runs on the thread that calls it.
namespace weft::cpu {

// Enough elements to outweigh handing them to a thread.
inline constexpr int64_t kTaskElements = 16384;

int thread_count();

// Sizes the calling thread's pool, unless OMP_NUM_THREADS does.
void set_thread_count(int threads);

// Confines a worker of the calling thread's pool, of which that thread is the first.
void bind_worker(int worker, const cpu_set_t& cores);

// Runs each task once, and tells it which of thread_count() workers it is on.
void parallel_tasks(int64_t tasks, FunctionRef<void(int64_t task, int worker)> body);
// The same, but each thread first takes a stretch of neighbouring tasks, in order.
void parallel_stretches(int64_t tasks, FunctionRef<void(int64_t task, int worker)> body);

// The rows of `width` elements that make one task.
constexpr int64_t rows_per_task(int64_t width) { return (kTaskElements + width - 1) / width; }

// Calls `visit` for each of so many rows of `width` elements.
template <typename Visit>
void parallel_rows(int64_t rows, int64_t width, const Visit& visit) {
  parallel_ranges(rows, rows_per_task(width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) visit(row);
  });
}

// Does nothing if `to` is `from`.
void parallel_copy(void* to, const void* from, int64_t bytes);

// While it lives, the pool treats denormal floats as zero, as accelerators do. They would
// otherwise slow some processors a hundredfold.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  uint64_t saved_;
};

}  // namespace weft::cpu
