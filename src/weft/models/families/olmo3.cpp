// OLMo 3: norms after each part rather than before, and a window in three layers of four.

#include "weft/models/family.h"
#include "weft/models/hf/translation.h"

namespace weft {
namespace {

constexpr int64_t kPeriod = 4;

void configure(ModelKeys& keys, ModelOptions& model) {
  configure_windows(keys, model, kPeriod);
  scale_scores(model);
  for (const char* key : {"rope_truncate", "rope_interleave", "rope_attention_scaling"})
    keys.tolerate(key);
  model.attention.has_bias = model.attention.has_output_bias = keys.flag("attention_bias");
  if (keys.flag("use_qk_norm")) model.attention.qk_norm = QkNorm::kAcrossHeads;
}

Tensor layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
             const ModelOptions& model) {
  const Tensor attended =
      x + norm(scope / "post_self_attention_layer_norm",
               self_attention(scope / "attention", x, sequence, model.attention), model.norm());
  return scope.dropout("output",
                       attended + norm(scope / "post_mlp_layer_norm",
                                       mlp(scope / "mlp", attended, model.mlp), model.norm()));
}

std::vector<TensorPair> tensors(const ModelOptions& model) {
  TensorTable table(model);
  table.attention("attention");
  table.norm("post_self_attention_layer_norm", "post_attention_layernorm");
  table.mlp();
  table.norm("post_mlp_layer_norm", "post_feedforward_layernorm");
  return table.finish();
}

void translate(Translation& t) {
  // Their rope_theta reaches only the layers without a window.
  if (t.imports()) t.fields()["rope_local_base_freq"] = 500000;
  t.sizes();
  t.activation();
  t.rope(Translation::Pairing::kHalvesOnly, true);
  t.theirs("partial_rotary_factor", 1);
  t.windows(kPeriod);
  t.same("attention_bias", "attention_bias");
  t.ours("use_qk_norm", true);
}

}  // namespace

Families olmo3_families() {
  return {
      {"olmo3", configure, layer, {{"olmo3", "olmo3", "Olmo3ForCausalLM", tensors, translate}}}};
}

}  // namespace weft
