#include "weft/nn/layers.h"

#include "weft/graph/composites.h"
#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {

Tensor dense(const Scope& scope, const Tensor& x, const WeightShape& from, WeightShape to,
             Initializer initializer, Where where) {
  Axes contracted;
  for (const WeightDim& named : from) contracted.push_back(named.dim.axis);
  to.insert(to.begin(), from.begin(), from.end());
  return dot(x, scope.parameter("kernel", to, initializer), contracted, where);
}

Tensor norm(const Scope& scope, const Tensor& x, float epsilon) {
  return rms_norm(
      x, scope.parameter("scale", {{x.shape().dim(kEmbed), "norm"}}, Initializer::ones()), epsilon);
}

Tensor as_residual(const Tensor& x) {
  return with_logical_axes(x, {{kBatch, "activation_batch"},
                               {kLength, "activation_norm_length"},
                               {kEmbed, "activation_embed"}});
}

Tensor as_mlp_hidden(const Tensor& x) {
  return with_logical_axes(
      x, {{kBatch, "activation_batch"}, {kLength, "activation_length"}, {kMlp, "activation_mlp"}});
}

}  // namespace weft
