#include "weft/backend/cpu/simd/bfloat16_kernels.h"

#include <dnnl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "weft/backend/cpu/simd/work_stealing.h"
#include "weft/graph/composites.h"

// Highway compiles this file again for each instruction set. The order of includes matters.
// clang-format off
#include "weft/backend/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/backend/cpu/simd/bfloat16_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

#undef WEFT_HAS_AVX512
#define WEFT_HAS_AVX512 (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)

HWY_BEFORE_NAMESPACE();
#include "weft/backend/cpu/simd/vectors-inl.h"
#include "weft/backend/cpu/simd/attention_scores-inl.h"
#include "weft/backend/cpu/simd/logits-inl.h"
#if WEFT_HAS_AVX512
#include "weft/backend/cpu/simd/transpose-inl.h"
#include "weft/backend/cpu/simd/tile_matmul-inl.h"
#include "weft/backend/cpu/simd/packed_matmul-inl.h"
#include "weft/backend/cpu/simd/pairs-inl.h"
#include "weft/backend/cpu/simd/paired_matmul-inl.h"
#include "weft/backend/cpu/simd/paired_attention-inl.h"
#endif
// clang-format on

namespace weft::cpu::HWY_NAMESPACE {

const PairedKernels* paired_table() {
#if WEFT_HAS_AVX512
  static const PairedKernels kTable = {multiply_pairs, pair_tokens, attend_in_pairs,
                                       attend_grad_in_pairs};
  constexpr unsigned kWanted = dnnl_cpu_isa_avx512_core_bf16;
  if ((dnnl_get_effective_cpu_isa() & kWanted) == kWanted) return &kTable;
#endif
  return nullptr;
}

const BFloat16Kernels* bfloat16_kernel_table() {
  static const BFloat16Kernels kTable = {exponentials_of, softmax_slopes, paired_table()};
  return &kTable;
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(bfloat16_kernel_table);

const BFloat16Kernels& bfloat16_kernels() { return *HWY_DYNAMIC_DISPATCH(bfloat16_kernel_table)(); }

}  // namespace weft::cpu
#endif
