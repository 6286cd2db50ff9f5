// Gemma; Gemma 2, whose "layer" is one with a window and one without; and Gemma 3.

#include <cmath>

#include "weft/models/family.h"
#include "weft/models/hf/translation.h"

namespace weft {
namespace {

constexpr int64_t kGemma3Period = 6;

Tensor suffixed_layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
                      const ModelOptions& model, const std::string& suffix) {
  const auto normed = [&](const char* name, const Tensor& in) {
    return norm(scope / (name + suffix), in, model.norm());
  };
  Tensor y = self_attention(scope / ("self_attention" + suffix),
                            normed("pre_self_attention_norm", x), sequence, model.attention);
  const Tensor attended =
      x + (model.norms_attention_output ? normed("post_self_attention_norm", y) : y);
  y = mlp(scope / ("mlp" + suffix), normed("pre_ffw_norm", attended), model.mlp);
  return scope.dropout("output" + suffix,
                       attended + (model.norms_mlp_output ? normed("post_ffw_norm", y) : y));
}

Tensor layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
             const ModelOptions& model) {
  return suffixed_layer(scope, x, sequence, model, "");
}

Tensor pair_of_layers(const Scope& scope, const Tensor& x, const Sequence& sequence,
                      const ModelOptions& model) {
  const Tensor local = as_residual(suffixed_layer(scope, x, sequence, model, "_local"));
  return suffixed_layer(scope, local, sequence, model.for_layer({.is_local = false}), "_global");
}

void configure_later(ModelKeys& keys, ModelOptions& model, int64_t period) {
  configure_windows(keys, model, period);
  model.attention.pattern.soft_cap = static_cast<float>(keys.positive("attn_logits_soft_cap"));
  model.norms_attention_output = keys.flag("use_post_attn_norm");
  model.norms_mlp_output = keys.flag("use_post_ffw_norm");
}

void configure_gemma2(ModelKeys& keys, ModelOptions& model) { configure_later(keys, model, 0); }

void configure_gemma3(ModelKeys& keys, ModelOptions& model) {
  configure_later(keys, model, kGemma3Period);
  AttentionOptions& attention = model.attention;
  attention.qk_norm = QkNorm::kPerHead;
  keys.tolerate("use_qk_norm");
  const int64_t given = keys.integer("query_scale_dim");
  attention.scale =
      1 / std::sqrt(given > 0    ? given
                    : given == 0 ? attention.head_dim
                                 : std::max<int64_t>(1, model.embed / attention.heads));
}

std::vector<TensorPair> tensors(const ModelOptions& model) {
  const bool is_paired = model.block == "gemma2";
  TensorTable table(model, 1);
  for (const std::string& suffix : is_paired ? Strings{"_local", "_global"} : Strings{""}) {
    table.enter("layers", "model.layers", is_paired ? 2 : 1, suffix == "_global" ? 1 : 0);
    table.attention("self_attention" + suffix, model.attention.scale.value_or(0));
    table.mlp("mlp" + suffix);
    table.norm("pre_self_attention_norm" + suffix, "input_layernorm");
    table.norm("post_self_attention_norm" + suffix, "post_attention_layernorm");
    table.norm("pre_ffw_norm" + suffix,
               model.block == "gemma" ? "post_attention_layernorm" : "pre_feedforward_layernorm");
    table.norm("post_ffw_norm" + suffix, "post_feedforward_layernorm");
  }
  return table.finish(std::sqrt(model.embed));
}

void translate_any(Translation& t, const char* activation) {
  if (t.imports() && t.field(activation).is_null()) t.fields()[activation] = "gelu_pytorch_tanh";
  t.sizes();
  t.activation(activation);
  t.theirs("attention_bias", false);
  t.theirs("use_bidirectional_attention", false);
  if (t.imports()) t.ours("normalize_embedding_logits", true);
}

void translate_gemma(Translation& t) {
  // The first releases say "gelu" of the approximation.
  if (t.field("hidden_act") == "gelu") t.fields()["hidden_act"] = "gelu_pytorch_tanh";
  translate_any(t, "hidden_act");
  t.rope();
}

void translate_later(Translation& t) {
  translate_any(t, "hidden_activation");
  t.ours("use_post_attn_norm", true);
  t.ours("use_post_ffw_norm", true);
  const bool is_tied = t.fields()["tie_word_embeddings"] == true;
  if (t.imports() && !is_tied && !t.field("final_logit_softcapping").is_null())
    t.ours("soft_cap_untied_logits", true);
  t.ignore({"soft_cap_untied_logits"});
  if (is_tied || t.imports() || t.model().logits_soft_cap > 0) {
    t.nullable("final_logits_soft_cap", "final_logit_softcapping", nullptr);
  } else {
    t.theirs("final_logit_softcapping", nullptr);
  }
}

void translate_gemma2(Translation& t) {
  translate_later(t);
  t.rope();
  t.nullable("attn_logits_soft_cap", "attn_logit_softcapping", nullptr);
  t.same("sliding_window_size", "sliding_window");
  const int64_t layers = t.fields()["num_hidden_layers"];
  if (t.imports()) {
    t.require(layers % 2 == 0, "num_hidden_layers");
    t.require(t.field("query_pre_attn_scalar") > 0, "query_pre_attn_scalar");
    t.ours("base_num_decoder_layers", layers / 2);
  } else {
    t.theirs("num_hidden_layers", 2 * layers);
    t.theirs("query_pre_attn_scalar", t.key("head_dim"));
  }
  t.require(t.cycle("layer_types", "sliding_attention", "full_attention", 2) == 2, "layer_types");
}

void translate_gemma3(Translation& t) {
  t.assume(R"({"rope_local_base_freq": 10000})");
  translate_later(t);
  t.rope(Translation::Pairing::kHalves, true);
  t.windows(kGemma3Period);
  t.theirs("attn_logit_softcapping", nullptr);  // Their attention ignores it.
  t.ignore({"query_scale_dim"});
  if (t.imports()) {
    const Json given = t.field("query_pre_attn_scalar");
    t.require(given > 0, "query_pre_attn_scalar");
    t.ours("query_scale_dim", given == t.field("head_dim") ? Json(0) : given);
  } else {
    t.theirs("query_pre_attn_scalar", std::llround(std::pow(*t.model().attention.scale, -2)));
  }
}

}  // namespace

Families gemma_families() {
  return {{"gemma",
           configure_attention,
           layer,
           {{"gemma", "gemma", "GemmaForCausalLM", tensors, translate_gemma}}},
          {"gemma2",
           configure_gemma2,
           pair_of_layers,
           {{"gemma2", "gemma2", "Gemma2ForCausalLM", tensors, translate_gemma2}}},
          {"gemma3",
           configure_gemma3,
           layer,
           {{"gemma3", "gemma3_text", "Gemma3ForCausalLM", tensors, translate_gemma3}}}};
}

}  // namespace weft
