#pragma once

#include <cstdint>

#include "weft/graph/tensor.h"

namespace weft {

struct Initializer {
  enum class Kind { kConstant, kNormal, kTruncatedNormal, kLogOfUniform, kUniform };
  Kind kind;
  double scale;  // The constant, the standard deviation, or the uniform values' upper end.

  static Initializer ones() { return {Kind::kConstant, 1}; }
  static Initializer zeros() { return {Kind::kConstant, 0}; }
  // The variance is 1 / fan_in.
  static Initializer normal(int64_t fan_in);
  // The same variance, from a normal distribution cut at two of its deviations.
  static Initializer truncated_normal(int64_t fan_in);

  // The variance is 2 / fan_in.
  static Initializer he_uniform(int64_t fan_in);

  Tensor sample(const Tensor& key, const Shape& shape, int64_t first_index) const;
};

}  // namespace weft
