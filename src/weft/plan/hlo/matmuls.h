#pragma once

#include "weft/plan/hlo/module.h"
#include "weft/plan/workload.h"

namespace weft::plan::hlo {

// By the wider operand. `settings` is any text that may name a precision or an algorithm.
Arithmetic arithmetic_of(const Shape& left, const Shape& right, std::string_view settings);

inline Task matmul_task(const Matmul& matmul) {
  return {.activity = Activity::kMatrix, .products = {matmul}};
}

// Rounds the sizes up, and throws if they are too large to multiply.
Matmul sized_matmul(double count, double rows, double columns, double depth, Arithmetic arithmetic);

// The axes are those of `left`.
Matmul plain_matmul(const Shape& left, const Shape& result, const Sizes& batch_axes,
                    const Sizes& contracted_axes, Arithmetic arithmetic);

// [rows, depth] by [groups, depth, columns], or [rows, a] by [rows, b] into [groups, a, b]. The
// rows are taken to be shared out evenly.
Matmul grouped_matmul(const Shape& left, const Shape& right, const Shape& result);

// For dot, scaled-dot and ragged-dot.
Matmul dot_matmul(const Instruction& dot);

// The shapes are the forward convolution's, even if `convolution` computes a gradient.
Matmul convolution_matmul(const Instruction& convolution, const Shape& input, const Shape& kernel,
                          const Shape& output);

}  // namespace weft::plan::hlo
