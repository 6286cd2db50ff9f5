#include "weft/backend/cpu/simd/narrow.h"

#include <sys/auxv.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <numbers>
#include <tuple>

#include "weft/backend/cpu/simd/kernels.h"

// clang-format off
#include "weft/backend/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/backend/cpu/simd/narrow.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#if HWY_TARGET & (HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL | HWY_NEON)
#include "weft/backend/cpu/simd/vectors-inl.h"
#include "weft/backend/cpu/simd/strips-inl.h"
#include "weft/backend/cpu/simd/narrow_instructions-inl.h"
#include "weft/backend/cpu/simd/narrow_formats-inl.h"
#include "weft/backend/cpu/simd/narrow_matmul-inl.h"
#else
namespace weft::cpu::HWY_NAMESPACE {
std::vector<NarrowKernels> narrow_table(NumberFormat /*weights*/) { return {}; }
}  // namespace weft::cpu::HWY_NAMESPACE
#endif
// clang-format on
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(narrow_table);

std::vector<NarrowKernels> narrow_kernels(NumberFormat weights) {
  return HWY_DYNAMIC_DISPATCH(narrow_table)(weights);
}

}  // namespace weft::cpu
#endif
