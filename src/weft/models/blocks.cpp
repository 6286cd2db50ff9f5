#include "weft/models/blocks.h"

namespace weft {

Tensor routed_and_shared(const Scope& scope, const Tensor& x, const Sequence& sequence,
                         const ModelOptions& model) {
  Tensor routed = mixture_of_experts(scope / "MoeBlock_0", x, sequence, model.mixture);
  if (model.shared_width == 0) return routed;
  return routed + mlp(scope / "shared_experts", x, {model.shared_width, model.mlp.activations});
}

}  // namespace weft
