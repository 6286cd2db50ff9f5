#pragma once

#include <optional>

#include "weft/base/text.h"
#include "weft/graph/activation.h"
#include "weft/nn/scope.h"

namespace weft {

struct MlpOptions {
  int64_t width;
  Strings activations;  // One input projection for each; their results are multiplied.
  bool has_bias = false;

  bool operator==(const MlpOptions&) const = default;
};

const Strings& activation_names();
// For the activations that a gated unit fuses.
std::optional<Gate> gate_named(const std::string& name);

// x times the normal distribution's mass below x, to within 1e-7 of x. "gelu" is an approximation.
Tensor exact_gelu(const Tensor& x);

Tensor mlp(const Scope& scope, const Tensor& x, const MlpOptions& options);

}  // namespace weft
