// Llama 4: attention within chunks, but for some layers without RoPE; and in some layers experts,
// whose weights scale their inputs.

#include <numeric>

#include "weft/models/family.h"
#include "weft/models/hf/translation.h"

namespace weft {
namespace {

constexpr PreNormLayer kLlama4Layer = {.experts = "Llama4MoEBlock_0", .has_shared_experts = true};

void configure(ModelKeys& keys, ModelOptions& model) {
  scale_scores(model);
  model.attention.pattern.chunk = keys.integer("chunk_attn_window_size");
  model.attention.tunes_temperature = keys.flag("temperature_tuning");
  if (keys.flag("use_qk_norm")) model.attention.qk_norm = QkNorm::kAfterRotation;

  configure_experts(keys, model, "moe_mlp_dim");
  model.mixture.router.weighting = RouterOptions::Weighting::kSigmoid;
  model.mixture.weighs_inputs = true;
  keys.require(
      !keys.optional_flag("normalize_routed_weights").has_value() && !model.mixture.has_bias,
      {"normalize_routed_weights", "mlp_bias"}, "Llama 4's experts take neither");
  model.shared_width = keys.integer("shared_experts") * model.mixture.width;

  const int64_t without_rope = keys.integer("nope_layer_interval");
  const int64_t with_experts = keys.integer("interleave_moe_layer_step");
  keys.tolerate("inhomogeneous_layer_cycle_interval");
  const int64_t period = std::min(std::lcm(std::max<int64_t>(1, without_rope), with_experts),
                                  keys.integer("num_decoder_layers"));
  model.cycle.clear();
  for (int64_t number = 1; number <= period; ++number) {
    const bool rotates = without_rope <= 0 || number % without_rope != 0;
    model.cycle.push_back({rotates, rotates, number % with_experts == 0});
  }
}

std::vector<TensorPair> tensors(const ModelOptions& model) {
  TensorTable table(model);
  table.pre_norms();
  table.attention();
  table.mlp("mlp", "feed_forward");
  table.fused_experts("Llama4MoEBlock_0.MoeBlock_0", "feed_forward",
                      TensorPair::Arrangement::kHalf);
  table.mlp("Llama4MoEBlock_0.shared_experts", "feed_forward.shared_expert");
  std::vector<TensorPair> pairs = table.finish();
  for (TensorPair& pair : pairs) pair.is_rotated = false;  // Theirs pair neighbours too.
  return pairs;
}

void translate_pattern(Translation& t) {
  t.same("nope_layer_interval", "no_rope_layer_interval");
  const int64_t period = t.cycle("no_rope_layers", 1, 0, t.field("no_rope_layer_interval"));
  t.ours("nope_layer_interval", period);
  t.nullable("chunk_attn_window_size", "attention_chunk_size", 0);
  const char* local =
      t.field("attention_chunk_size").is_null() ? "full_attention" : "chunked_attention";
  t.require(t.cycle("layer_types", local, "full_attention", period) == period, "layer_types");

  t.same("interleave_moe_layer_step", "interleave_moe_layer_step");
  const int64_t step = t.field("interleave_moe_layer_step");
  Json numbers = Json::array();
  for (int64_t number = step; step > 0 && number <= t.field("num_hidden_layers"); number += step)
    numbers.push_back(number - 1);
  if (const Json given = t.field("moe_layers"); !given.is_null() && given != numbers)
    fail("moe_layers must be {}, which interleave_moe_layer_step gives",
         excerpt(dump_json(numbers)));
  t.theirs("moe_layers", numbers);
}

void translate(Translation& t) {
  t.sizes("intermediate_size_mlp");
  t.activation();
  t.rope(Translation::Pairing::kNeighbours);
  translate_pattern(t);
  t.theirs("attention_bias", false);
  t.same("use_qk_norm", "use_qk_norm");
  // The first releases have a number here.
  if (Json& tunes = t.fields()["attn_temperature_tuning"]; tunes.is_number()) tunes = tunes != 0;
  t.same("temperature_tuning", "attn_temperature_tuning");
  t.theirs("floor_scale", 8192);
  t.theirs("attn_scale", 0.1);
  t.experts("num_local_experts", "intermediate_size", t.field("interleave_moe_layer_step") != 1);
  t.ours("shared_experts", 1);
}

}  // namespace

Families llama4_families() {
  HuggingFaceFamily theirs = {"llama4", "llama4_text", "Llama4ForCausalLM", tensors, translate};
  theirs.nests_causal_model = true;
  return {{"llama4", configure, pre_norm<kLlama4Layer>, {theirs}}};
}

}  // namespace weft
