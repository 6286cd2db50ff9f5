// Prints the machine's float32 multiply-add peak in GFLOP/s: a register-only loop on every core.
#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "weft/backend/cpu/host.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/base/stopwatch.h"

// clang-format off
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {

// Returns the operations done. Enough sums are in flight to fill every multiply-add unit.
double spin(float seed, float* sink) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int kSums = HWY_ARCH_ARM_A64 ? 24 : 12;
  constexpr int kRounds = 20000000;
  const hn::ScalableTag<float> tag;
  const auto factor = hn::Set(tag, seed);
  hn::Vec<decltype(tag)> sums[kSums];
#pragma GCC unroll 24
  for (int i = 0; i < kSums; ++i) sums[i] = hn::Set(tag, seed * static_cast<float>(i));
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
#pragma GCC unroll 24
  for (const auto& sum : sums) *sink += hn::GetLane(sum);
  return 2.0 * kRounds * kSums * static_cast<double>(hn::Lanes(tag));
}

}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft {

HWY_EXPORT(spin);

double peak_gigaflops() {
  constexpr int kTrials = 40;
  cpu::set_thread_count(
      std::min(cpu::thread_count(), cpu::processor_quota().value_or(cpu::thread_count())));
  const int threads = cpu::thread_count();
  std::vector<float> sinks(threads);
  std::vector<double> operations(threads);
  double best = 0;
  for (int trial = 1; trial <= kTrials; ++trial) {
    const Stopwatch stopwatch;
    cpu::parallel_ranges(threads, 1, [&](int64_t thread, int64_t /*end*/) {
      operations[thread] =
          HWY_DYNAMIC_DISPATCH(spin)(1e-3F * static_cast<float>(trial), &sinks[thread]);
    });
    best = std::max(best, operations[0] * threads / stopwatch.seconds() / 1e9);
  }
  return best;
}

}  // namespace weft

int main() { fmt::print("{:.1f}\n", weft::peak_gigaflops()); }
#endif
