// Llama 2 and 3, Mistral, and Mixtral, which has experts in place of the MLP.

#include "weft/models/family.h"
#include "weft/models/hf/translation.h"

namespace weft {
namespace {

void configure_mixtral(ModelKeys& keys, ModelOptions& model) {
  configure_attention(keys, model);
  configure_experts(keys, model, "mlp_dim");
}

std::vector<TensorPair> tensors(const ModelOptions& model) {
  TensorTable table(model);
  table.pre_norms();
  table.attention();
  table.mlp();
  table.experts("MoeBlock_0", "block_sparse_moe", {"w1", "w3", "w2"});
  return table.finish();
}

void translate_llama(Translation& t) {
  t.sizes();
  t.activation();
  t.rope();
  t.theirs("attention_bias", false);
  t.theirs("mlp_bias", false);
}

void translate_mistral(Translation& t) {
  translate_llama(t);
  // With this field Transformers takes a Mistral for a Ministral, whose layers may differ.
  if (const Json kinds = t.field("layer_types");
      t.field("model_type") == "mistral" && !kinds.empty()) {
    const auto are_all = [&](const char* kind) {
      return std::count(kinds.begin(), kinds.end(), kind) == std::ssize(kinds);
    };
    t.require(are_all("sliding_attention") || are_all("full_attention"), "layer_types");
    if (are_all("full_attention")) t.fields()["sliding_window"] = nullptr;
  }
  if (t.imports() ? t.field("sliding_window").is_null() : t.model().attention.pattern.window == 0)
    return t.theirs("sliding_window", nullptr);
  t.ours("attention_type", "local_sliding");
  t.same("sliding_window_size", "sliding_window");
}

void translate_mixtral(Translation& t) {
  translate_mistral(t);
  t.experts("num_local_experts", "intermediate_size");
}

// Their Llama refuses heads that do not divide the width. Their Mistral is the same, and does not.
bool suits_llama(const ModelOptions& model) {
  return model.embed % model.attention.heads == 0 && model.attention.pattern.window == 0;
}

}  // namespace

Families llama_families() {
  const HuggingFaceFamily mistral = {"mistral", "mistral", "MistralForCausalLM", tensors,
                                     translate_mistral};
  return {
      {"llama2",
       configure_attention,
       pre_norm<>,
       {{"llama2", "llama", "LlamaForCausalLM", tensors, translate_llama, suits_llama}, mistral}},
      {"mistral", configure_attention, pre_norm<>, {mistral}},
      {"mixtral",
       configure_mixtral,
       pre_norm<>,
       {{"mixtral", "mixtral", "MixtralForCausalLM", tensors, translate_mixtral}}}};
}

}  // namespace weft
