#pragma once

#include <string>

#include "weft/nn/scope.h"

namespace weft {

// Maps the axes `from` of `x` to the axes `to`, through the scope's "kernel".
Tensor dense(const Scope& scope, const Tensor& x, const WeightShape& from, WeightShape to,
             Initializer initializer, Where where = {});

// RMS norm over the embedding, with the scope's "scale".
Tensor norm(const Scope& scope, const Tensor& x, float epsilon);

// These give activations the logical axes that sharding rules know them by.
Tensor as_residual(const Tensor& x);
Tensor as_mlp_hidden(const Tensor& x);

}  // namespace weft
