#pragma once

#include "weft/base/text.h"
#include "weft/nn/scope.h"

namespace weft {

struct MlpOptions {
  int64_t width;
  Strings activations;  // One input projection for each; their results are multiplied.
};

const Strings& activation_names();

Tensor mlp(const Scope& scope, const Tensor& x, const MlpOptions& options);

}  // namespace weft
