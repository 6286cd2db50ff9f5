#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/backend/cpu/bfloat16.h"
#include "weft/graph/activation.h"

// The single-threaded inner loops that are compiled for each stored float type, as well as for each
// instruction set. An output may be the very same array as an input of its type.
namespace weft::cpu {

struct Rotation {
  int64_t heads;
  int64_t pairs;
  bool interleaved;
  bool inverse;
};

template <typename T>
struct TypedKernels {
  // It reads every `step`th element.
  void (*widen)(const T* from, int64_t step, float* out, int64_t n);
  void (*narrow)(const float* from, T* out, int64_t n);
  // Rounds to T, and leaves float32.
  void (*round)(const float* from, float* out, int64_t n);
  void (*add_to)(const T* terms, float* sums, int64_t n);
  void (*sum_rows)(const T* from, int64_t rows, int64_t stride, T* out, int64_t n);
  float (*sum_of_squares)(const T* x, int64_t n);
  void (*rms_norm)(const T* x, const float* scale, float epsilon, T* out, int64_t n);
  // Adds to `scale_sums`.
  void (*rms_norm_grad)(const T* x, const float* scale, const T* cotangent, float epsilon,
                        T* x_gradient, float* scale_sums, int64_t n);
  void (*rotate)(const Rotation& rotation, const T* x, const float* cos, const float* sin, T* out);
  void (*gate)(Gate gate, const T* x, const T* up, T* out, int64_t n);
  void (*gate_grad)(Gate gate, const T* x, const T* up, const T* cotangent, T* x_gradient,
                    T* up_gradient, int64_t n);
};

// Those for the best instruction set that this processor has. T is float or BFloat16.
template <typename T>
const TypedKernels<T>& typed_simd();
template <>
const TypedKernels<float>& typed_simd();
template <>
const TypedKernels<BFloat16>& typed_simd();

struct AdamFactors {
  float gradient_scale;
  float beta1;
  float beta2;
  float mu_scale;
  float nu_scale;
  float learning_rate;
  float epsilon;
  float epsilon_root;
  float weight_decay;
};

// Each of Adam's arrays has a type of its own, which would make too many kernels to compile.
struct AdamArray {
  const std::byte* from;
  std::byte* to;
  bool is_bfloat16;
};

struct AdamArrays {
  AdamArray gradient;  // It is only read.
  AdamArray parameter;
  AdamArray mu;
  AdamArray nu;
};

// Updates `n` elements, and returns the sum of the new parameters' squares.
float adam_simd(const AdamFactors& factors, const AdamArrays& arrays, int64_t n);

}  // namespace weft::cpu
