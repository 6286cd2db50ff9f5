#include "weft/backend/cpu/limits.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "weft/backend/cpu/pages.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/base/stopwatch.h"

namespace weft::cpu {
namespace {

// Each thread times itself, since waking one can take as long as a short trial.
std::vector<double> sorted_trials(int trials, int64_t rounds) {
  std::vector<double> rates;
  for (int trial = 0; trial < trials; ++trial) {
    std::atomic<double> rate = 0;
    parallel_ranges(thread_count(), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
      float sum = 0;
      const Stopwatch stopwatch;
      const double operations = simd().multiply_and_add(1e-3F, rounds, &sum);
      rate += operations / stopwatch.seconds() / 1e12;
    });
    rates.push_back(rate);
  }
  std::ranges::sort(rates);
  return rates;
}

}  // namespace

// Not the best, in which two threads of one core may have missed each other.
double peak_teraflops() { return sorted_trials(12, 300'000)[8]; }

double careful_peak_teraflops() { return sorted_trials(40, 20'000'000).back(); }

double memory_bytes_per_second() {
  constexpr int64_t kFloats = 32 << 20;
  constexpr int kTrials = 5;
  const Pages memory(kFloats * static_cast<int64_t>(sizeof(float)));
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Stopwatch stopwatch;
    parallel_ranges(kFloats, kTaskElements, [&](int64_t begin, int64_t end) {
      simd().scale(reinterpret_cast<float*>(memory.data()) + begin, 2, end - begin);
    });
    best = std::max(best, 2 * static_cast<double>(memory.size()) / stopwatch.seconds());
  }
  return best;
}

}  // namespace weft::cpu
