#pragma once

#include <string>

#include "weft/nn/scope.h"

namespace weft {

// Maps the axes `from` of `x` to the axes `to`, through the scope's "kernel".
Tensor dense(const Scope& scope, const Tensor& x, const Axes& from, const Shape& to,
             Initializer initializer, Where where = {});

// RMS norm over the embedding, with the scope's "scale".
Tensor norm(const Scope& scope, const Tensor& x, float epsilon);

// Gives the residual stream the logical axes that sharding rules know it by.
Tensor as_residual(const Tensor& x);

}  // namespace weft
