// Attention and the MLP side by side, on one norm.
#include "weft/graph/ops.h"
#include "weft/models/blocks.h"
#include "weft/nn/layers.h"

namespace weft {

Tensor parallel_block(const Scope& scope, const Tensor& x, const Sequence& sequence,
                      const ModelOptions& options) {
  const Tensor normed = norm(scope / "pre_self_attention_norm", x, options.norm_epsilon);
  const Tensor attended =
      self_attention(scope / "self_attention", normed, sequence, options.attention);
  return x + scope.dropout("output", attended + mlp(scope / "mlp", normed, options.mlp));
}

}  // namespace weft
