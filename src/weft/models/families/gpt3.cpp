// GPT-3, which is also GPT-2: layer norms, biases everywhere, and learned positions for RoPE.

#include "weft/base/arithmetic.h"
#include "weft/models/family.h"
#include "weft/models/hf/translation.h"

namespace weft {
namespace {

void configure(ModelKeys& keys, ModelOptions& model) {
  configure_attention(keys, model);
  scale_scores(model);
  AttentionOptions& attention = model.attention;
  attention.kv_heads = attention.heads;
  attention.fuses_projections = attention.has_bias = attention.has_output_bias =
      model.mlp.has_bias = true;
  attention.rotates = false;
  model.norm_kind = NormOptions::Kind::kLayer;
}

Tensor layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
             const ModelOptions& model) {
  const Tensor normed = norm(scope / "pre_self_attention_norm", x, model.norm());
  const Tensor attended =
      x + self_attention(scope / "self_attention", normed, sequence, model.attention);
  const Tensor hidden = norm(scope / "mlp" / "mlp_layer_norm", attended, model.norm());
  return scope.dropout("output", attended + mlp(scope / "mlp", hidden, model.mlp));
}

std::vector<TensorPair> tensors(const ModelOptions& model) {
  TensorTable table(model);
  table.enter("layers", "transformer.h");
  table.norm("pre_self_attention_norm", "ln_1");
  table.norm("mlp.mlp_layer_norm", "ln_2");
  const auto add = [&](const std::string& name, const std::string& their_name, int input_axes) {
    table.add(name + ".kernel", their_name + ".weight", input_axes,
              TensorPair::Arrangement::kInputsFirst);
    table.add(name + ".bias", their_name + ".bias", 0, TensorPair::Arrangement::kInputsFirst);
  };
  add("self_attention.qkv_proj", "attn.c_attn", 1);
  add("self_attention.out", "attn.c_proj", 2);
  add("mlp.wi", "mlp.c_fc", 1);
  add("mlp.wo", "mlp.c_proj", 1);
  std::vector<TensorPair> pairs = table.finish(1, "transformer.wte", "transformer.ln_f");
  pairs.push_back({"decoder.position_embedder.embedding", "transformer.wpe.weight"});
  return pairs;
}

void translate(Translation& t) {
  t.same("base_emb_dim", "n_embd");
  t.same("base_num_decoder_layers", "n_layer");
  t.same("base_num_query_heads", "n_head");
  const int64_t width = t.field("n_embd");
  const int64_t heads = std::max(int64_t{1}, t.field("n_head").get<int64_t>());
  t.require(width % heads == 0, t.imports() ? "n_head" : "base_num_query_heads");
  t.ours("head_dim", width / heads);
  if (t.field("n_inner").is_null()) t.fields()["n_inner"] = checked_product(width, 4);
  t.same("base_mlp_dim", "n_inner");
  t.same("vocab_size", "vocab_size");
  t.same("trainable_position_size", "n_positions");
  t.require(t.field("n_positions") > 0, t.imports() ? "n_positions" : "trainable_position_size");
  t.same("normalization_layer_epsilon", "layer_norm_epsilon");
  t.same("logits_via_embedding", "tie_word_embeddings");
  t.activation("activation_function", {});
  t.theirs("scale_attn_weights", true);
  t.theirs("scale_attn_by_inverse_layer_idx", false);
  t.theirs("add_cross_attention", false);
  if (!t.imports()) return;
  t.ours("base_num_kv_heads", heads);
  t.ours("normalize_embedding_logits", false);
  t.ours("max_target_length", std::min(t.field("n_positions").get<int64_t>(), int64_t{2048}));
}

}  // namespace

Families gpt3_families() {
  HuggingFaceFamily theirs = {"gpt3", "gpt2", "GPT2LMHeadModel", tensors, translate};
  theirs.has_inputs_first = true;
  return {{"gpt3", configure, layer, {theirs}}};
}

}  // namespace weft
