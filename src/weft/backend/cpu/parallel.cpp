#include "weft/backend/cpu/parallel.h"

#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "weft/base/arithmetic.h"

namespace weft::cpu {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;
uint64_t float_control() { return _mm_getcsr(); }
void set_float_control(uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1U << 24;
uint64_t float_control() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void set_float_control(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
#error "Weft supports x86-64 and 64-bit Arm"
#endif

}  // namespace

int thread_count() { return omp_get_max_threads(); }

void set_thread_count(int threads) {
  if (std::getenv("OMP_NUM_THREADS") == nullptr) omp_set_num_threads(threads);
}

void release_threads() { omp_pause_resource_all(omp_pause_soft); }

void parallel_tasks(int64_t tasks, FunctionRef<void(int64_t, int)> body) {
  if (tasks == 1) return body(0, 0);
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < tasks; ++task) body(task, omp_get_thread_num());
}

void parallel_ranges(int64_t size, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (size <= grain) return body(0, size);
  const int64_t ranges = ceil_div(size, grain);
  // Each thread walks one stretch of memory, which suits the prefetcher.
#pragma omp parallel for schedule(static)
  for (int64_t range = 0; range < ranges; ++range) {
    body(range * grain, std::min(size, (range + 1) * grain));
  }
}

void parallel_copy(void* to, const void* from, int64_t bytes) {
  if (to == from) return;
  parallel_ranges(bytes, 16 * kTaskElements, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                end - begin);
  });
}

FlushDenormals::FlushDenormals() : saved_(float_control()) {
#pragma omp parallel
  set_float_control(float_control() | kFlushBits);
}

FlushDenormals::~FlushDenormals() { set_float_control(saved_); }

}  // namespace weft::cpu
