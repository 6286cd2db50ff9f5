#include "weft/backend/cpu/peak_measurement.h"

#include <algorithm>
#include <atomic>
#include <vector>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "weft/backend/cpu/kernels/bfloat16_matmul.h"
#include "weft/backend/cpu/pages.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/base/function_ref.h"
#include "weft/base/stopwatch.h"

namespace weft::cpu {
namespace {

// Each thread times itself, since waking one can take as long as a short trial.
std::vector<double> sorted_trials(int trials, FunctionRef<double()> operate) {
  std::vector<double> rates;
  for (int trial = 0; trial < trials; ++trial) {
    std::atomic<double> rate = 0;
    parallel_ranges(thread_count(), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
      const Stopwatch stopwatch;
      const double operations = operate();
      rate += operations / stopwatch.seconds() / 1e12;
    });
    rates.push_back(rate);
  }
  std::ranges::sort(rates);
  return rates;
}

double float32_operations(int64_t rounds) {
  float sum = 0;
  return simd().multiply_and_add(1e-3F, rounds, &sum);
}

#ifdef __x86_64__
[[gnu::target("avx512f,avx512bf16")]] double bfloat16_operations() {
  constexpr int64_t kRounds = 200'000;
  constexpr int kSums = 16;  // Enough to hide the instruction's latency.
  __m512 sums[kSums] = {};
  const __m512bh zeros = {};
  for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 16
    for (__m512& sum : sums) {
      sum = _mm512_dpbf16_ps(sum, zeros, zeros);
      asm volatile("" : "+v"(sum));
    }
  }
  return 2.0 * 32 * kSums * kRounds;
}
#else
double bfloat16_operations() { return 0; }
#endif

}  // namespace

// Not the best, in which two threads of one core may have missed each other.
double peak_teraflops() {
  return sorted_trials(12, [] { return float32_operations(300'000); })[8];
}

double careful_peak_teraflops() {
  return sorted_trials(40, [] { return float32_operations(20'000'000); }).back();
}

double bfloat16_peak_teraflops() {
  constexpr int64_t kSide = 512;
  constexpr int64_t kSquare = kSide * kSide;
  std::vector<std::vector<float>> memories(thread_count());
  std::atomic<size_t> calls = 0;
  const auto multiply = [&] {
    std::vector<float>& memory = memories[calls++ % memories.size()];
    memory.resize(2 * kSquare + kPackingFloats);
    const MatrixView operand = {memory.data(), kSide, false, DType::kBFloat16};
    bfloat16_matmul().multiply(
        {kSide, kSide, kSide, operand, operand, memory.data() + kSquare, kSide, false},
        memory.data() + 2 * kSquare);
    return 2.0 * kSquare * kSide;
  };
  return std::max(sorted_trials(12, [] { return bfloat16_operations(); })[8],
                  sorted_trials(6, multiply).back());
}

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
