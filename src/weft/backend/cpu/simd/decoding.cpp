#include "weft/backend/cpu/simd/decoding.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <span>
#include <utility>

#include "weft/backend/cpu/simd/kernels.h"
#include "weft/graph/composites.h"

// clang-format off
#include "weft/backend/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/backend/cpu/simd/decoding.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#include "weft/backend/cpu/simd/vectors-inl.h"
#include "weft/backend/cpu/simd/strips-inl.h"
#include "weft/backend/cpu/simd/few_rows-inl.h"
#include "weft/backend/cpu/simd/strip_matmul-inl.h"
#include "weft/backend/cpu/simd/paged_attention-inl.h"
// clang-format on

namespace weft::cpu::HWY_NAMESPACE {

const DecodingKernels* decoding_table() {
  static const DecodingKernels kTable = {unpack_strip, multiply_panels, attend_to_pages};
  return &kTable;
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(decoding_table);

const DecodingKernels& decoding_simd() { return *HWY_DYNAMIC_DISPATCH(decoding_table)(); }

}  // namespace weft::cpu
#endif
