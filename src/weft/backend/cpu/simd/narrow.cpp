#include "weft/backend/cpu/simd/narrow.h"

#include <sys/auxv.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <numbers>
#include <tuple>

#include "weft/backend/cpu/bfloat16.h"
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
#include "weft/backend/cpu/simd/narrow_bfloat16-inl.h"
#include "weft/backend/cpu/simd/narrow_table-inl.h"
#else
namespace weft::cpu::HWY_NAMESPACE {
std::vector<NarrowKernels> narrow_table(const PackedLayout& /*layout*/) { return {}; }
}  // namespace weft::cpu::HWY_NAMESPACE
#endif
// clang-format on
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(narrow_table);

std::vector<NarrowKernels> narrow_kernels(const PackedLayout& layout) {
  return HWY_DYNAMIC_DISPATCH(narrow_table)(layout);
}

void widen_group(const ActivationGroup& group, NumberFormat weights, float* x) {
  if (!is_integer(weights)) {
    std::ranges::copy(std::bit_cast<std::array<BFloat16, 2 * kGroupWords>>(group.words), x);
    return;
  }
  const auto codes = std::bit_cast<std::array<int8_t, 4 * kGroupWords>>(group.words);
  for (size_t k = 0; k < codes.size(); ++k) {
    // For four-bit weights, the even ones of each eight come first.
    const size_t at = weights == NumberFormat::kInt4 ? k - k % 8 + k % 2 * 4 + k % 8 / 2 : k;
    x[k] = static_cast<float>(codes[at]) * group.scale;
  }
}

}  // namespace weft::cpu
#endif
