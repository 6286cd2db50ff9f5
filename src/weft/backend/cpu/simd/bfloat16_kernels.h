#pragma once

#include <cstdint>

#include "weft/backend/cpu/bfloat16.h"
#include "weft/backend/cpu/simd/attention_block.h"
#include "weft/backend/cpu/simd/packed_matmul.h"
#include "weft/backend/host.h"

namespace weft::cpu {

// Up to this depth, a matmul of pairs keeps each sum in a register until it is whole.
inline constexpr int64_t kWholePairedDepth = 2048;

// The inner loops that multiply pairs of bfloat16, with AVX-512's vdpbf16ps.
struct PairedKernels {
  // `packing` has room for kPackingFloats.
  void (*multiply)(const PackedMatmul& product, float* packing);
  // Makes an AttentionBlock's `paired_tokens` of so many tokens, which lie `stride` apart.
  void (*pair_tokens)(const BFloat16* from, int64_t stride, int64_t tokens, int64_t features,
                      float* to, int64_t width);
  void (*attend)(const AttentionBlock& block, BFloat16* context, float* logsumexps, float* tiles);
  void (*attend_grad)(const AttentionBlock& block, const AttentionGradients& gradients,
                      float* tiles);
};

// The inner loops of the heavy kernels on bfloat16, compiled once for each instruction set.
struct BFloat16Kernels {
  // Of the logits after their soft cap, if `cap` is positive.
  Exponentials (*exponentials_of)(const BFloat16* logits, float cap, int64_t n);
  // Replaces each logit with factor * exp(capped logit - peak), times the cap's slope.
  void (*softmax_slopes)(BFloat16* logits, float cap, float peak, float factor, int64_t n);
  const PairedKernels* paired;  // Null on a processor without the instruction.
};

const BFloat16Kernels& bfloat16_kernels();

}  // namespace weft::cpu
