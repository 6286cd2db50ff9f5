#pragma once

#include <cstdint>
#include <vector>

#include "weft/backend/cpu/bfloat16.h"
#include "weft/backend/cpu/simd/attention_block.h"
#include "weft/backend/cpu/simd/packed_matmul.h"
#include "weft/backend/host.h"
#include "weft/base/dtype.h"
#include "weft/graph/elementwise.h"

namespace weft::cpu {

// The single-threaded inner loops, compiled once for each instruction set.
// An output may be the very same array as an input, but may not overlap one otherwise.
struct SimdKernels {
  const char* target;
  // `dtype` is that of the first operand; `fn` reads only the operands that it takes.
  void (*map)(Fn fn, DType dtype, const void* a, const void* b, const void* c, void* out,
              int64_t n);
  void (*copy_strided)(const void* from, int64_t step, void* out, int64_t n);
  void (*random_uniform)(const uint32_t* key, int64_t first, void* out, int64_t n);
  // Replaces each logit with exp(logit - peak).
  Exponentials (*exponentiate)(float* logits, int64_t n);
  void (*scale)(float* x, float factor, int64_t n);
  void (*attend)(const AttentionBlock& block, float* context, float* logsumexps, float* tiles);
  void (*attend_grad)(const AttentionBlock& block, const AttentionGradients& gradients,
                      float* tiles);

  // Caps each of `x`, and gives the slope of that.
  void (*soft_cap)(float cap, float* x, float* slopes, int64_t n);

  // `packing` has room for kPackingFloats.
  void (*multiply_packed)(const PackedMatmul& product, float* packing);
  // Keeps every multiply-add unit busy, and returns the operations done.
  double (*multiply_and_add)(float seed, int64_t rounds, float* sum);
};

// Those for the best instruction set that this processor has.
const SimdKernels& simd();

// The instruction sets that are both compiled in and supported here, as Highway's bits, best first.
std::vector<int64_t> each_simd_target();

}  // namespace weft::cpu
