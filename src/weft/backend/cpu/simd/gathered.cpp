#include "weft/backend/cpu/simd/gathered.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "weft/backend/cpu/simd/attention_block.h"

// clang-format off
#include "weft/backend/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/backend/cpu/simd/gathered.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#include "weft/backend/cpu/simd/vectors-inl.h"
#include "weft/backend/cpu/simd/gathered_matmul-inl.h"
// clang-format on

namespace weft::cpu::HWY_NAMESPACE {

template <typename T>
constexpr GatheredKernels<T> kGatheredKernels = {inner_products<T>, weighted_sums<T>};

const GatheredKernels<float>* gathered_floats() { return &kGatheredKernels<float>; }
const GatheredKernels<BFloat16>* gathered_halves() { return &kGatheredKernels<BFloat16>; }

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(gathered_floats);
HWY_EXPORT(gathered_halves);

template <>
const GatheredKernels<float>& gathered_simd() {
  return *HWY_DYNAMIC_DISPATCH(gathered_floats)();
}

template <>
const GatheredKernels<BFloat16>& gathered_simd() {
  return *HWY_DYNAMIC_DISPATCH(gathered_halves)();
}

}  // namespace weft::cpu
#endif
