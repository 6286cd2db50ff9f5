// GPT-OSS: a window in every other layer, attention sinks, and clamped experts with biases.

#include "weft/models/family.h"
#include "weft/models/hf/translation.h"

namespace weft {
namespace {

constexpr int64_t kPeriod = 2;
constexpr PreNormLayer kGptOssLayer = {.experts = "GptOssMlp", .attention = "GptOssAttention"};

void configure(ModelKeys& keys, ModelOptions& model) {
  configure_windows(keys, model, kPeriod);
  scale_scores(model);
  model.attention.has_bias = model.attention.has_output_bias = keys.flag("attention_bias");
  model.attention.has_sinks = keys.flag("attention_sink");
  model.mixture.unit = {.limit = static_cast<float>(keys.positive("mlp_activations_limit")),
                        .is_shifted = true};
  configure_experts(keys, model, "mlp_dim");
}

std::vector<TensorPair> tensors(const ModelOptions& model) {
  TensorTable table(model);
  table.pre_norms();
  table.attention("GptOssAttention");
  table.fused_experts("GptOssMlp", "mlp", TensorPair::Arrangement::kAlternate);
  return table.finish();
}

void translate(Translation& t) {
  if (t.imports() && t.field("rope_parameters").is_null()) {
    t.fields()["rope_parameters"] = {{"rope_type", "yarn"},
                                     {"factor", 32.0},
                                     {"truncate", false},
                                     {"original_max_position_embeddings", 4096}};
  }
  t.sizes();
  t.rope();
  t.windows(kPeriod);
  t.same("attention_bias", "attention_bias");
  t.experts("num_local_experts", "intermediate_size");
  t.ours("mlp_activations", Strings{"sigmoid", "linear"});
  t.theirs("swiglu_alpha", 1.702);
  t.same("mlp_activations_limit", "swiglu_limit");
  t.require(t.field("swiglu_limit") > 0, t.imports() ? "swiglu_limit" : "mlp_activations_limit");
  for (const char* key : {"attention_sink", "routed_bias", "mlp_bias"}) t.ours(key, true);
}

}  // namespace

Families gpt_oss_families() {
  return {{"gpt_oss",
           configure,
           pre_norm<kGptOssLayer>,
           {{"gpt_oss", "gpt_oss", "GptOssForCausalLM", tensors, translate}}}};
}

}  // namespace weft
