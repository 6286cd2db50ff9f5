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

// What an expert makes of its two input projections: activate(gate, x) * up.
struct ExpertUnit {
  Gate gate = Gate::kSilu;
  float limit = 0;          // If positive, x is at most this, and up within this of 0.
  bool is_shifted = false;  // GPT-OSS's x * sigmoid(1.702 * x) * (up + 1) instead.

  bool operator==(const ExpertUnit&) const = default;
};

}  // namespace weft
