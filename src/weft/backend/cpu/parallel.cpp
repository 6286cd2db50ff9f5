#include "weft/backend/cpu/parallel.h"

#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <tuple>
#include <vector>

#include "weft/backend/cpu/float_mode.h"
#include "weft/backend/cpu/thread_pool.h"
#include "weft/base/arithmetic.h"
#include "weft/base/threads.h"

namespace weft::cpu {
namespace {

// Zero unless OMP_NUM_THREADS is set. The first call comes before any thread changes OpenMP's
// count.
int requested_threads() {
  static const int kThreads = std::getenv("OMP_NUM_THREADS") != nullptr ? omp_get_max_threads() : 0;
  return kThreads;
}

struct OwnThreads {
  // oneDNN's own OpenMP teams would spin beside the pool, and wait for threads that have no core.
  OwnThreads() { omp_set_num_threads(1); }
  OwnThreads(const OwnThreads&) = delete;
  ~OwnThreads() { release(); }

  void release() {
    if (pool && !pool->has_its_threads()) std::ignore = pool.release();
    pool.reset();
  }

  int count = requested_threads() > 0 ? requested_threads() : usable_cores();
  bool is_in_task = false;
  std::unique_ptr<ThreadPool> pool;
};

OwnThreads& own_threads() {
  thread_local OwnThreads threads;
  return threads;
}

// As OpenMP would place a thread of a team, under OMP_PROC_BIND or OMP_PLACES.
void move_to_openmp_place(int worker, int threads) {
  const int places = omp_get_num_places();
  const omp_proc_bind_t policy = omp_get_proc_bind();
  if (places == 0 || policy == omp_proc_bind_false) return;
  const bool spreads = policy == omp_proc_bind_spread || threads > places;
  const int place = spreads ? worker * places / threads : worker;
  std::vector<int> numbers(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, numbers.data());
  cpu_set_t cores = {};
  for (const int core : numbers) CPU_SET(core, &cores);
  sched_setaffinity(0, sizeof(cores), &cores);
}

ThreadPool& own_pool() {
  OwnThreads& own = own_threads();
  if (own.pool && own.pool->size() == own.count) return *own.pool;
  own.release();
  own.pool = std::make_unique<ThreadPool>(own.count, [](int worker, int threads) {
    own_threads().count = threads;
    own_threads().is_in_task = true;
    move_to_openmp_place(worker, threads);
  });
  return *own.pool;
}

void run_tasks(int64_t tasks, ThreadPool::Order order, ThreadPool::Body body) {
  OwnThreads& own = own_threads();
  if (tasks <= 1 || own.count == 1 || own.is_in_task) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  ThreadPool& pool = own_pool();
  own.is_in_task = true;
  const std::exception_ptr failure = pool.run(tasks, order, body);
  own.is_in_task = false;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

int thread_count() { return own_threads().count; }

void set_thread_count(int threads) {
  own_threads().count = requested_threads() > 0 ? requested_threads() : threads;
}

void bind_worker(int worker, const cpu_set_t& cores) { own_pool().bind(worker, cores); }

void release_threads() { own_threads().release(); }

void parallel_tasks(int64_t tasks, FunctionRef<void(int64_t, int)> body) {
  run_tasks(tasks, ThreadPool::Order::kOneQueue, body);
}

void parallel_stretches(int64_t tasks, FunctionRef<void(int64_t, int)> body) {
  run_tasks(tasks, ThreadPool::Order::kStretches, body);
}

// Each thread walks one stretch of memory, which suits the prefetcher.
void parallel_ranges(int64_t size, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  parallel_stretches(size <= grain ? 1 : ceil_div(size, grain), [&](int64_t range, int /*worker*/) {
    body(range * grain, std::min(size, (range + 1) * grain));
  });
}

void parallel_copy(void* to, const void* from, int64_t bytes) {
  if (to == from) return;
  parallel_ranges(bytes, 16 * kTaskElements, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                end - begin);
  });
}

FlushDenormals::FlushDenormals() : saved_(float_mode()) {
  set_float_mode(saved_ | kFlushesDenormals);
}

FlushDenormals::~FlushDenormals() { set_float_mode(saved_); }

}  // namespace weft::cpu
