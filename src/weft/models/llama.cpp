#include <cmath>

#include "weft/graph/ops.h"
#include "weft/models/blocks.h"
#include "weft/models/huggingface.h"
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

// MaxText folds the scale of attention's scores into the query weights.
std::vector<TensorPair> llama_tensors(const ModelOptions& options) {
  const double query_scale = 1 / std::sqrt(options.attention.head_dim);
  const double last_scale =
      options.tied && options.scales_tied_logits ? std::sqrt(options.embed) : 1;
  const std::string ours = "decoder.layers_*.";
  const std::string theirs = "model.layers.*.";
  return {
      {"token_embedder.embedding", "model.embed_tokens.weight"},
      {ours + "pre_self_attention_layer_norm.scale", theirs + "input_layernorm.weight"},
      {ours + "self_attention.query.kernel", theirs + "self_attn.q_proj.weight", 1, query_scale,
       true},
      {ours + "self_attention.key.kernel", theirs + "self_attn.k_proj.weight", 1, 1, true},
      {ours + "self_attention.value.kernel", theirs + "self_attn.v_proj.weight", 1},
      {ours + "self_attention.out.kernel", theirs + "self_attn.o_proj.weight", 2},
      {ours + "post_self_attention_layer_norm.scale", theirs + "post_attention_layernorm.weight"},
      {ours + "mlp.wi_0.kernel", theirs + "mlp.gate_proj.weight", 1},
      {ours + "mlp.wi_1.kernel", theirs + "mlp.up_proj.weight", 1},
      {ours + "mlp.wo.kernel", theirs + "mlp.down_proj.weight", 1},
      {"decoder.decoder_norm.scale", "model.norm.weight", 0, last_scale},
      {"decoder.logits_dense.kernel", "lm_head.weight", 1}};
}

}  // namespace weft
