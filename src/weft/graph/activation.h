#pragma once

namespace weft {

// The activations that a gated unit fuses.
enum class Gate {
  kSilu,
  kGelu,  // The tanh approximation, as in jax.nn.gelu.
};

// gelu(x) = x * sigmoid(x * (kGeluLinear + kGeluCubic * x^2))
inline constexpr float kGeluLinear = 1.5957691216057308F;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;

}  // namespace weft
