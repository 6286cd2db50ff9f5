// Attention and the MLP side by side, on one norm.
#include "weft/models/family.h"

namespace weft {
namespace {

Tensor layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
             const ModelOptions& model) {
  const Tensor normed = norm(scope / "pre_self_attention_norm", x, model.norm_epsilon);
  const Tensor attended =
      self_attention(scope / "self_attention", normed, sequence, model.attention);
  return x + scope.dropout("output", attended + mlp(scope / "mlp", normed, model.mlp));
}

}  // namespace

Families parallel_attention_mlp_families() { return {{"default", configure_attention, layer}}; }

}  // namespace weft
