#pragma once

#include "weft/nn/scope.h"

namespace weft {

// dot(x, weights, axes), with the scope's rounding if it has any.
Tensor rounded_dot(const Scope& scope, const Tensor& x, const Tensor& weights, const Axes& axes,
                   Where where = {});

// A delayed product's history after a step, given what the step found as its gradient.
Tensor advanced_history(const Tensor& history, const Tensor& gradient);

}  // namespace weft
