// DeepSeek V2 and V3, and Kimi K2: latent attention, and after some dense layers, routed and shared
// experts.

#include <cmath>

#include "weft/models/family.h"
#include "weft/models/hf/translation.h"

namespace weft {
namespace {

using Router = RouterOptions;

constexpr const char* kDenseStack = "dense_layers";
constexpr PreNormLayer kDeepSeekLayer = {.experts = "DeepSeekMoeBlock_0",
                                         .has_shared_experts = true};

void configure_router(ModelKeys& keys, Router& router) {
  const std::string& score = keys.text("routed_score_func");
  router.score = score == "sigmoid"   ? Router::Score::kSigmoid
                 : score == "softmax" ? Router::Score::kSoftmax
                                      : Router::Score::kLogit;
  const bool shares = keys.optional_flag("normalize_routed_weights").value_or(score == "sigmoid");
  router.weighting = shares ? Router::Weighting::kShare : Router::Weighting::kUnchanged;
  router.scale = keys.real("routed_scaling_factor");
  router.embed_name = "embed_router|embed";

  const bool is_v3 = keys.flag("use_deepseek_routing");
  if (router.bias != Router::Bias::kNone) {
    const bool moves = keys.real("routed_bias_update_rate") > 0;
    if (is_v3 || moves) router.bias = Router::Bias::kSteering;
    router.routes_padding = moves && !keys.flag("moe_exclude_padding_from_routing");
  }
  if (keys.integer("n_routing_groups") == -1) return;
  router.groups = keys.integer("n_routing_groups");
  router.group_picks = keys.integer("topk_routing_group");
  router.group_leaders = is_v3 || score == "sigmoid" ? 2 : 1;
  keys.require(
      router.groups > 0 && router.experts / router.groups * router.group_picks >= router.picks,
      {"num_experts_per_tok", "topk_routing_group"}, "the chosen groups hold too few experts");
}

void configure(ModelKeys& keys, ModelOptions& model) {
  keys.require(contains({"mla", "global"}, keys.text("attention_type")), {"attention_type"},
               "DeepSeek's attention is mla");
  model.stack_name = "moe_layers";
  configure_experts(keys, model, "moe_mlp_dim");
  configure_router(keys, model.mixture.router);
  model.mixture.unit.limit = static_cast<float>(keys.positive("mlp_activations_limit"));
  model.shared_width = keys.integer("shared_experts") * model.mixture.width;

  const int64_t plain = keys.integer("qk_nope_head_dim");
  model.rotated_features = keys.integer("qk_rope_head_dim");
  const double magnitude = yarn_magnitude(keys.real("rope_factor"), keys.real("mscale"));
  const bool is_stretched =
      keys.integer("max_position_embeddings") > keys.integer("original_max_position_embeddings");
  const auto epsilon = static_cast<float>(keys.real("latent_norm_epsilon"));
  model.latent = {
      model.attention.heads,
      keys.integer("q_lora_rank"),
      keys.integer("kv_lora_rank"),
      plain,
      model.rotated_features,
      keys.integer("v_head_dim"),
      (is_stretched ? magnitude * magnitude : 1) / std::sqrt(plain + model.rotated_features),
      epsilon > 0 ? epsilon : model.norm_epsilon,
      model.mixture.router.routes_padding};
}

void make_first_layers_dense(ModelKeys& keys, ModelOptions& model) {
  const int64_t count = keys.integer("first_num_dense_layers");
  keys.require(count <= std::ssize(model.layers),
               {"first_num_dense_layers", "base_num_decoder_layers"},
               "there are not so many layers");
  for (int64_t number = 0; number < std::min(count, std::ssize(model.layers)); ++number) {
    model.layers[number].stack = kDenseStack;
    model.layers[number].experts.reset();
  }
}

// The scale of the scores, over the usual one.
double score_growth(const ModelOptions& model) {
  return model.latent.scale *
         std::sqrt(model.latent.plain_features + model.latent.rotated_features);
}

std::vector<TensorPair> tensors(const ModelOptions& model) {
  // Their scores grow only under YaRN. Otherwise that goes into the query weights.
  const double query_scale = model.rope.yarn_scaling ? 1 : 1 / score_growth(model);
  TensorTable table(model);
  for (const bool is_dense : {true, false}) {
    table.enter(is_dense ? kDenseStack : model.stack_name, "model.layers", 1,
                is_dense ? 0 : std::ssize(model.layers_of(kDenseStack)));
    table.pre_norms();
    table.add("self_attention.query.kernel", "self_attn.q_proj.weight", 1).scale = query_scale;
    table.add("self_attention.wq_a.kernel", "self_attn.q_a_proj.weight", 1);
    table.norm("self_attention.q_norm", "self_attn.q_a_layernorm");
    table.add("self_attention.wq_b.kernel", "self_attn.q_b_proj.weight", 1).scale = query_scale;
    table.add("self_attention.wkv_a.kernel", "self_attn.kv_a_proj_with_mqa.weight", 1);
    table.norm("self_attention.kv_norm", "self_attn.kv_a_layernorm");
    table.add("self_attention.wkv_b.kernel", "self_attn.kv_b_proj.weight", 1);
    table.add("self_attention.out.kernel", "self_attn.o_proj.weight", 2);
    table.mlp();
    table.experts("DeepSeekMoeBlock_0.MoeBlock_0");
    table.add("DeepSeekMoeBlock_0.MoeBlock_0.gate.bias", "mlp.gate.e_score_correction_bias");
    table.mlp("DeepSeekMoeBlock_0.shared_experts", "mlp.shared_experts");
  }
  return table.finish();
}

void translate_attention(Translation& t, bool pairs_neighbours) {
  t.sizes();
  t.theirs("attention_bias", false);
  if (t.imports()) t.theirs("mlp_bias", false);
  t.nullable("q_lora_rank", "q_lora_rank", 0);
  for (const char* size : {"kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"})
    t.same(size, size);
  t.rope(pairs_neighbours ? Translation::Pairing::kNeighbours : Translation::Pairing::kHalvesOnly);
  t.theirs("partial_rotary_factor", 1);
  t.ignore({"attention_type", "latent_norm_epsilon", "mscale"});
  if (t.imports()) {
    const Json rope = t.field("rope_parameters");
    const double growth = t.keys()["rope_type"] == "yarn" ? rope.value("mscale_all_dim", 0.0) : 0;
    t.keys().update({{"attention_type", "mla"}, {"latent_norm_epsilon", 1e-6}, {"mscale", growth}});
    t.keys().erase("head_dim");
    if (growth != 0 &&
        t.keys()["max_position_embeddings"] <= t.keys()["original_max_position_embeddings"])
      t.keys()["max_position_embeddings"] =
          2 * json_count(t.keys()["original_max_position_embeddings"],
                         "original_max_position_embeddings");
    return;
  }
  t.theirs("head_dim", t.key("qk_rope_head_dim"));
  t.theirs("num_key_value_heads", t.key("base_num_query_heads"));
  if (!t.model().rope.yarn_scaling || std::abs(score_growth(t.model()) - 1) < 1e-12) return;
  for (const char* form : {"rope_parameters", "rope_scaling"})
    t.fields()[form]["mscale"] = t.fields()[form]["mscale_all_dim"] = t.key("mscale");
}

void translate_experts(Translation& t, bool is_v3) {
  t.same("first_num_dense_layers", "first_k_dense_replace");
  t.require(t.field("first_k_dense_replace") <= t.field("num_hidden_layers"),
            "first_k_dense_replace");
  t.activation();
  t.experts("n_routed_experts", "moe_intermediate_size", t.field("first_k_dense_replace") != 0);
  t.same("shared_experts", "n_shared_experts");
  t.same("routed_scaling_factor", "routed_scaling_factor");
  t.theirs("moe_layer_freq", 1);
  t.theirs("scoring_func", is_v3 ? "sigmoid" : "softmax");
  t.ours("routed_score_func", is_v3 ? "sigmoid" : "softmax");
  t.ours("routed_bias", is_v3);
  t.ignore({"n_routing_groups", "topk_routing_group", "use_deepseek_routing",
            "routed_bias_update_rate", "normalize_routed_weights"});
  if (t.imports()) {
    // Transformers never narrows the routing bias.
    t.ours("float32_tensors", Strings{"model.layers.*.mlp.gate.e_score_correction_bias"});
    t.ours("use_deepseek_routing", is_v3);
    if (is_v3 && t.field("norm_topk_prob") != true) t.ours("normalize_routed_weights", false);
    if (!is_v3) t.theirs("norm_topk_prob", false);
    if (t.field("n_group") == t.field("topk_group") ||
        (!is_v3 && t.field("topk_method") == "greedy"))
      return;
    t.same("n_routing_groups", "n_group");
    return t.same("topk_routing_group", "topk_group");
  }
  const Router& router = t.model().mixture.router;
  const bool shares = router.weighting == Router::Weighting::kShare;
  t.require(is_v3 ? router.bias == Router::Bias::kSteering : router.group_leaders == 1,
            "use_deepseek_routing");
  t.require(is_v3 || !shares, "normalize_routed_weights");
  t.fields().update({{"norm_topk_prob", shares},
                     {"n_group", router.groups},
                     {"topk_group", router.group_picks},
                     {"topk_method", is_v3               ? "noaux_tc"
                                     : router.groups > 1 ? "group_limited_greedy"
                                                         : "greedy"},
                     {"num_nextn_predict_layers", 0}});
}

void translate(Translation& t) {
  const bool is_v3 = t.field("model_type") != "deepseek_v2";
  if (is_v3 && !t.imports()) t.theirs("rope_interleave", t.model().rope.interleaved);
  translate_attention(t, !is_v3 || t.field("rope_interleave") == true);
  translate_experts(t, is_v3);
}

bool is_like_v3(const ModelOptions& model) {
  return model.mixture.router.score == Router::Score::kSigmoid;
}

}  // namespace

Families deepseek_families() {
  return {{"deepseek",
           configure,
           pre_norm<kDeepSeekLayer>,
           {{"deepseek", "deepseek_v3", "DeepseekV3ForCausalLM", tensors, translate, is_like_v3},
            {"deepseek", "deepseek_v2", "DeepseekV2ForCausalLM", tensors, translate},
            {"deepseek", "kimi_k2", "", tensors, translate}},
           make_first_layers_dense}};
}

}  // namespace weft
