#include "weft/backend/cpu/simd/typed.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "weft/backend/cpu/simd/kernels.h"
#include "weft/graph/composites.h"

// clang-format off
#include "weft/backend/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/backend/cpu/simd/typed.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#include "weft/backend/cpu/simd/vectors-inl.h"
#include "weft/backend/cpu/simd/layers-inl.h"
#include "weft/backend/cpu/simd/adam-inl.h"
// clang-format on

namespace weft::cpu::HWY_NAMESPACE {

template <typename T>
void widen_elements(const T* from, int64_t step, float* out, int64_t n) {
  if (step == 1) return for_vectors(n, [&](auto v) HWY_ATTR { v.write(v.read(from), out); });
  if (step == 0) return void(std::fill_n(out, n, static_cast<float>(*from)));
  for (int64_t i = 0; i < n; ++i) out[i] = from[i * step];
}

template <typename T>
void narrow_elements(const float* from, T* out, int64_t n) {
  for_vectors(n, [&](auto v) HWY_ATTR { v.write(v.read(from), out); });
}

template <typename T>
void round_elements(const float* from, float* out, int64_t n) {
  for_vectors(n, [&](auto v) HWY_ATTR { v.write(as_stored<T>(v.read(from)), out); });
}

template <typename T>
void add_to(const T* terms, float* sums, int64_t n) {
  for_vectors(n, [&](auto v) HWY_ATTR { v.write(v.read(sums) + v.read(terms), sums); });
}

template <typename T>
const TypedKernels<T>* typed_table() {
  static const TypedKernels<T> kTable = {widen_elements, narrow_elements, round_elements<T>,
                                         add_to,         sum_rows,        sum_of_squares,
                                         rms_norm,       rms_norm_grad,   rotate,
                                         gate,           gate_grad};
  return &kTable;
}

const TypedKernels<float>* float32_table() { return typed_table<float>(); }
const TypedKernels<BFloat16>* bfloat16_table() { return typed_table<BFloat16>(); }

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(float32_table);
HWY_EXPORT(bfloat16_table);
HWY_EXPORT(adam);

template <>
const TypedKernels<float>& typed_simd() {
  return *HWY_DYNAMIC_DISPATCH(float32_table)();
}

template <>
const TypedKernels<BFloat16>& typed_simd() {
  return *HWY_DYNAMIC_DISPATCH(bfloat16_table)();
}

float adam_simd(const AdamFactors& factors, const AdamArrays& arrays, int64_t n) {
  return HWY_DYNAMIC_DISPATCH(adam)(factors, arrays, n);
}

}  // namespace weft::cpu
#endif
