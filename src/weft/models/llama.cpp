#include "weft/graph/ops.h"
#include "weft/models/blocks.h"
#include "weft/nn/layers.h"

namespace weft {

Tensor llama_block(const Scope& scope, const Tensor& x, const Sequence& sequence,
                   const ModelOptions& options) {
  const Tensor normed = norm(scope / "pre_self_attention_layer_norm", x, options.norm_epsilon);
  const Tensor attended =
      x + self_attention(scope / "self_attention", normed, sequence, options.attention);
  const Tensor hidden =
      norm(scope / "post_self_attention_layer_norm", attended, options.norm_epsilon);
  return scope.dropout("output", attended + mlp(scope / "mlp", hidden, options.mlp));
}

}  // namespace weft
