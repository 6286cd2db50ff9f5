#include <hwy/targets.h>

#include "weft/backend/cpu/kernels/matmul.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/typed.h"
#include "weft/backend/host.h"

namespace weft::cpu {

Strings instruction_sets() {
  Strings names;
  for (const int64_t target : each_simd_target()) names.emplace_back(hwy::TargetName(target));
  return names;
}

Exponentials exponentiate(std::span<float> logits) {
  return simd().exponentiate(logits.data(), std::ssize(logits));
}

float sum_of_squares(std::span<const float> values) {
  return typed_simd<float>().sum_of_squares(values.data(), std::ssize(values));
}

void add_gram_matrix(std::span<const float> rows, int64_t width, float* gram) {
  matmul({width, width, std::ssize(rows) / width}, {rows.data(), true}, {rows.data()}, {gram},
         Write::kAdd);
}

}  // namespace weft::cpu
