#pragma once

#include "weft/graph/composites.h"
#include "weft/graph/ops.h"
#include "weft/nn/axes.h"
#include "weft/nn/scope.h"

namespace weft {

// Maps the axes `from` of `x` to the axes `to`, through the scope's "kernel".
Tensor dense(const Scope& scope, const Tensor& x, const WeightShape& from, const WeightShape& to,
             Initializer initializer, Where where = {});
// The same for a kernel that is not simply a matrix that multiplies every token. `use` gets the
// axes that it lacks.
Tensor dense(const Scope& scope, const Tensor& x, const WeightShape& from, const WeightShape& to,
             Initializer initializer, WeightUse use, Where where = {});

// The scope's "kernel" with its adapter added in, for a layer that does more with it than dense().
Tensor adapted_kernel(const Scope& scope, const WeightShape& from, const WeightShape& to,
                      Initializer initializer, WeightUse use);

// Adds the scope's "bias".
Tensor biased(const Scope& scope, const Tensor& x, const WeightShape& shape);

// A matmul in float32, in the type of `x`.
Tensor scaled(const Tensor& x, const Operand& factor);

struct NormOptions {
  enum class Kind {
    kRms,
    kRmsAroundOne,  // It multiplies by scale + 1.
    kLayer,         // So does this, after it subtracts the mean; then it adds a bias.
    kPlainLayer,    // The same, with the scale itself.
  };

  float epsilon;
  Kind kind = Kind::kRms;

  bool operator==(const NormOptions&) const = default;
};

// RMS norm over the embedding, with the scope's "scale".
Tensor norm(const Scope& scope, const Tensor& x, float epsilon);
Tensor norm(const Scope& scope, const Tensor& x, const NormOptions& options, Axis axis = kEmbed);

// These give activations the logical axes that sharding rules know them by.
Tensor as_residual(const Tensor& x);
Tensor as_mlp_hidden(const Tensor& x);
Tensor as_heads(const Tensor& x, Axis heads);
// Split by token alone.
Tensor as_tokens(const Tensor& x);

// At each token, the value `distance` tokens later in the same document; else 0.
Tensor later_in_document(const Tensor& x, const Tensor& segments, int64_t distance);

// dot(x, weights, axes), with the scope's rounding if it has any.
Tensor rounded_dot(const Scope& scope, const Tensor& x, const Tensor& weights, const Axes& axes,
                   Where where = {});

// A delayed matmul's history after a step, given what the step found as its gradient.
Tensor advanced_history(const Tensor& history, const Tensor& gradient);

}  // namespace weft
