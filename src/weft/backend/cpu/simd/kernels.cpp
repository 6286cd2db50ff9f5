#include "weft/backend/cpu/simd/kernels.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numbers>
#include <utility>

#include "weft/backend/cpu/simd/work_stealing.h"
#include "weft/base/random.h"
#include "weft/graph/composites.h"

// Highway compiles this file again for each instruction set. The order of includes matters.
// clang-format off
#include "weft/backend/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/backend/cpu/simd/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#include "weft/backend/cpu/simd/vectors-inl.h"
#include "weft/backend/cpu/simd/pointwise-inl.h"
#include "weft/backend/cpu/simd/training-inl.h"
#include "weft/backend/cpu/simd/transpose-inl.h"
#include "weft/backend/cpu/simd/tile_matmul-inl.h"
#include "weft/backend/cpu/simd/packed_matmul-inl.h"
#include "weft/backend/cpu/simd/attention_scores-inl.h"
#include "weft/backend/cpu/simd/attention-inl.h"
// clang-format on

namespace weft::cpu::HWY_NAMESPACE {

double multiply_and_add(float seed, int64_t rounds, float* sum) {
  constexpr int kSums = HWY_ARCH_ARM_A64 ? 24 : 12;
  const Vec factor = splat(seed);
  Vec sums[kSums];
#pragma GCC unroll 24
  for (int i = 0; i < kSums; ++i) sums[i] = splat(seed * static_cast<float>(i));
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Vec& own : sums) own = hn::MulAdd(factor, factor, own);
  }
#pragma GCC unroll 24
  for (const Vec& own : sums) *sum += hn::GetLane(own);
  return 2.0 * kSums * kLanes * static_cast<double>(rounds);
}

const SimdKernels* kernel_table() {
  static const SimdKernels kTable = {hwy::TargetName(HWY_TARGET),
                                     map,
                                     copy_strided,
                                     random_uniform,
                                     exponentiate,
                                     scale,
                                     attend,
                                     attend_grad,
                                     soft_cap,
                                     multiply_packed,
                                     multiply_and_add};
  return &kTable;
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(kernel_table);

const SimdKernels& simd() { return *HWY_DYNAMIC_DISPATCH(kernel_table)(); }

std::vector<int64_t> each_simd_target() {
  std::vector<int64_t> targets;
  for (int64_t rest = hwy::SupportedTargets() & HWY_TARGETS; rest != 0; rest &= rest - 1)
    targets.push_back(rest & -rest);
  return targets;
}

}  // namespace weft::cpu
#endif
