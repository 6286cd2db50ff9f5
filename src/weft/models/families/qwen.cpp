// Qwen 2, Qwen 3 and its mixtures of experts: Llama's layer, with scaled scores.

#include "weft/models/families/qwen.h"

#include "weft/models/family.h"

namespace weft {
namespace {

constexpr PreNormLayer kQwenLayer = {.experts = "moe_block"};

void configure(ModelKeys& keys, ModelOptions& model) {
  configure_attention(keys, model);
  scale_scores(model);
  if (keys.flag("use_qk_norm")) model.attention.qk_norm = QkNorm::kPerHead;
  if (model.block == "qwen2") model.attention.has_bias = keys.flag("attention_bias");
  if (model.block == "qwen3_moe") configure_experts(keys, model, "moe_mlp_dim");
}

std::vector<TensorPair> tensors(const ModelOptions& model) {
  TensorTable table(model);
  table.pre_norms();
  table.attention();
  table.mlp();
  table.experts("moe_block");
  return table.finish();
}

void translate_dense(Translation& t) {
  const bool is_qwen2 = t.field("model_type") == "qwen2";
  t.sizes();
  t.activation();
  t.rope();
  t.ours("use_qk_norm", !is_qwen2);
  t.theirs("use_sliding_window", false);
  is_qwen2 ? t.ours("attention_bias", true) : t.theirs("attention_bias", false);
}

// Qwen 2's layers, under a name for which Transformers keeps any tokenizer.
void translate_seed_oss(Translation& t) {
  t.sizes();
  t.activation();
  t.rope();
  t.ours("use_qk_norm", false);
  t.same("attention_bias", "attention_bias");
  t.theirs("attention_out_bias", false);
  t.theirs("mlp_bias", false);
}

void translate_qwen3_moe(Translation& t) {
  translate_dense(t);
  translate_qwen_experts(t);
}

void translate_omni(Translation& t) {
  t.theirs("sliding_window", nullptr);
  translate_qwen3_moe(t);
}

}  // namespace

void translate_qwen_experts(Translation& t) {
  t.experts("num_experts", "moe_intermediate_size");
  t.theirs("decoder_sparse_step", 1);
  t.theirs("mlp_only_layers", Json::array());
  if (t.imports()) {
    t.same("norm_topk_prob", "norm_topk_prob");
    if (t.field("norm_topk_prob") == false) t.ours("normalize_routed_weights", false);
  } else {
    t.theirs("norm_topk_prob", t.key("normalize_routed_weights") != false);
  }
}

Families qwen_families() {
  return {{"qwen2",
           configure,
           pre_norm<kQwenLayer>,
           {{"qwen2", "qwen2", "Qwen2ForCausalLM", tensors, translate_dense},
            {"qwen2", "seed_oss", "SeedOssForCausalLM", tensors, translate_seed_oss}}},
          {"qwen3",
           configure,
           pre_norm<kQwenLayer>,
           {{"qwen3", "qwen3", "Qwen3ForCausalLM", tensors, translate_dense},
            {"qwen3", "qwen3_vl_text", "", tensors, translate_dense}}},
          {"qwen3_moe",
           configure,
           pre_norm<kQwenLayer>,
           {{"qwen3_moe", "qwen3_moe", "Qwen3MoeForCausalLM", tensors, translate_qwen3_moe},
            {"qwen3_moe", "qwen3_omni_moe_text", "", tensors, translate_omni}}}};
}

}  // namespace weft
