#include "weft/nn/layers.h"

#include "weft/graph/composites.h"
#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {

Tensor dense(const Scope& scope, const Tensor& x, const Axes& from, const Shape& to,
             Initializer initializer, Where where) {
  return dot(x, scope.parameter("kernel", x.shape().ordered(from) + to, initializer), from, where);
}

Tensor norm(const Scope& scope, const Tensor& x, float epsilon) {
  return rms_norm(x, scope.parameter("scale", x.shape().only({kEmbed}), Initializer::ones()),
                  epsilon);
}

Tensor as_residual(const Tensor& x) {
  return with_logical_axes(x, {{kBatch, "activation_batch"},
                               {kLength, "activation_norm_length"},
                               {kEmbed, "activation_embed"}});
}

}  // namespace weft
