// Qwen3-Next and Qwen 3.5: gated delta nets, with gated attention in the last layer of each cycle.
// All have experts, except the smaller of Qwen 3.5.

#include <numeric>

#include "weft/models/families/qwen.h"
#include "weft/models/family.h"

namespace weft {
namespace {

void configure(ModelKeys& keys, ModelOptions& model) {
  model.norm_kind = NormOptions::Kind::kRmsAroundOne;
  model.cycle.assign(keys.integer("inhomogeneous_layer_cycle_interval"), {.is_recurrent = true});
  model.cycle.back().is_recurrent = false;

  scale_scores(model);
  model.attention.qk_norm = QkNorm::kPerHead;
  keys.tolerate("use_qk_norm");
  model.attention.gates_output = true;
  model.rotated_features = static_cast<int64_t>(static_cast<double>(model.attention.head_dim) *
                                                keys.real("partial_rotary_factor"));

  model.delta_net = {keys.integer("gdn_num_key_heads"),   keys.integer("gdn_num_value_heads"),
                     keys.integer("gdn_key_head_dim"),    keys.integer("gdn_value_head_dim"),
                     keys.integer("gdn_conv_kernel_dim"), keys.integer("gdn_chunk_size"),
                     keys.flag("use_qk_norm_in_gdn"),     model.norm_epsilon};
  keys.require(model.delta_net.value_heads % model.delta_net.key_heads == 0,
               {"gdn_num_value_heads", "gdn_num_key_heads"},
               "the key heads must divide the value heads");

  if (model.block == "qwen3_5" && keys.integer("num_experts") == 1) return;
  configure_experts(keys, model, "moe_mlp_dim");
  if (keys.integer("shared_experts") == 0) return;
  const auto width = static_cast<int64_t>(keys.positive("shared_intermediate_size"));
  model.shared_width = width > 0 ? width : model.mixture.width;
}

Tensor experts_and_shared(const Scope& scope, const Tensor& x, const Sequence& sequence,
                          const ModelOptions& model) {
  constexpr Axis kOne{"one"};
  if (!model.kind.has_experts) return mlp(scope, x, model.mlp);
  Tensor routed = mixture_of_experts(scope / "routed_experts", x, sequence, model.mixture);
  if (model.shared_width == 0) return routed;
  // MaxText's count of work leaves the gate out.
  const Tensor gate =
      dense(scope / "shared_expert_gate", x, {{kEmbed(model.embed), "embed"}}, {{kOne(1), ""}},
            Initializer::truncated_normal(model.embed), WeightUse{WeightUse::Kind::kMatrix});
  return routed +
         scaled(mlp(scope / "shared_expert", x, {model.shared_width, model.mlp.activations}),
                sigmoid(widened(split_axis(as_tokens(gate), kOne, {}))));
}

Tensor layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
             const ModelOptions& model) {
  // Even a cycle with no delta net keeps the order, or such runs would resume with other bits.
  scope.declare({.needs_token_order = true});
  const Tensor normed = norm(scope / "input_layernorm", x, model.norm());
  const Tensor mixed =
      x +
      (model.kind.is_recurrent
           ? gated_delta_net(scope / "attention", normed, sequence, model.delta_net)
           : self_attention(scope / "attention" / "attention", normed, sequence, model.attention));
  return mixed + experts_and_shared(scope / "mlp",
                                    norm(scope / "post_attention_layernorm", mixed, model.norm()),
                                    sequence, model);
}

// Ours has each key head's parts side by side. This takes some of the parts, each for every head.
TensorPair::Portion portion(const char* name, const DeltaNetOptions& net,
                            const std::vector<int64_t>& sizes, int first, int end) {
  TensorPair::Portion taken = {fmt::format("model.layers.*.linear_attn.in_proj_{}.weight", name)};
  const auto before = [&](int64_t part) {
    return std::accumulate(sizes.begin(), sizes.begin() + part, int64_t{0});
  };
  for (int part = first; part < end; ++part) {
    for (int64_t at = 0; at < net.key_heads * sizes[part]; ++at)
      taken.rows.push_back(at / sizes[part] * before(std::ssize(sizes)) + before(part) +
                           at % sizes[part]);
  }
  return taken;
}

void add_projections(TensorTable& table, const ModelOptions& model) {
  const DeltaNetOptions& net = model.delta_net;
  const int64_t group = net.value_heads / net.key_heads;
  const auto add = [&](const char* name, const std::vector<int64_t>& sizes, const char* most,
                       const char* last) {
    TensorPair& pair = table.add(fmt::format("attention.in_proj_{}.kernel", name),
                                 fmt::format("linear_attn.in_proj_{}.weight", name), 1);
    const auto parts = static_cast<int>(sizes.size());
    if (model.block == "qwen3_5")
      pair.portions = {portion(most, net, sizes, 0, parts - 1),
                       portion(last, net, sizes, parts - 1, parts)};
  };
  add("qkvz",
      {net.key_features, net.key_features, group * net.value_features, group * net.value_features},
      "qkv", "z");
  add("ba", {group, group}, "b", "a");
}

std::vector<TensorPair> tensors(const ModelOptions& model) {
  TensorTable table(model, 1);
  for (const char* name : {"input_layernorm", "post_attention_layernorm"}) table.norm(name, name);
  table.attention("attention.attention");
  add_projections(table, model);
  table.add("attention.out_proj.kernel", "linear_attn.out_proj.weight", 1);
  table.add("attention.conv1d.kernel", "linear_attn.conv1d.weight", 0,
            TensorPair::Arrangement::kReversed);
  table.add("attention.A_log", "linear_attn.A_log");
  table.add("attention.dt_bias", "linear_attn.dt_bias");
  table.add("attention.norm.rms_norm.scale", "linear_attn.norm.weight");
  table.mlp();
  table.experts("mlp.routed_experts");
  table.mlp("mlp.shared_expert", "mlp.shared_expert");
  table.add("mlp.shared_expert_gate.kernel", "mlp.shared_expert_gate.weight", 1);
  return table.finish();
}

void translate_dense(Translation& t) {
  t.assume(
      R"({"partial_rotary_factor": 0.25, "norm_topk_prob": true, "full_attention_interval": 4})");
  t.sizes();
  t.ours("mlp_activations", Strings{"silu", "linear"});
  t.theirs("hidden_act", "silu");
  t.theirs("attention_bias", false);
  t.rope(Translation::Pairing::kHalvesOnly);
  t.same("partial_rotary_factor", "partial_rotary_factor");
  if (!t.imports())
    t.fields()["rope_parameters"]["partial_rotary_factor"] = t.key("partial_rotary_factor");

  t.same("inhomogeneous_layer_cycle_interval", "full_attention_interval");
  t.ours("inhomogeneous_layer_cycle_interval",
         t.cycle("layer_types", "linear_attention", "full_attention",
                 t.field("full_attention_interval")));
  for (const char* size :
       {"num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim"})
    t.same(fmt::format("gdn_{}", size), fmt::format("linear_{}", size));
}

void translate(Translation& t) {
  if (t.imports()) t.fields().emplace("intermediate_size", t.field("moe_intermediate_size"));
  translate_dense(t);
  translate_qwen_experts(t);
  t.ours("shared_experts", 1);
  t.ignore({"shared_intermediate_size"});
  if (!t.imports()) {
    t.theirs("shared_expert_intermediate_size", t.model().shared_width);
  } else if (t.field("shared_expert_intermediate_size") != t.field("moe_intermediate_size")) {
    t.same("shared_intermediate_size", "shared_expert_intermediate_size");
  }
}

// Its router always normalizes.
void translate_later(Translation& t) {
  translate(t);
  t.require(t.field("norm_topk_prob") == true,
            t.imports() ? "norm_topk_prob" : "normalize_routed_weights");
}

bool has_experts(const ModelOptions& model) { return model.has_experts(); }

}  // namespace

Families qwen3_next_families() {
  return {{"qwen3_next",
           configure,
           layer,
           {{"qwen3_next", "qwen3_next", "Qwen3NextForCausalLM", tensors, translate}}},
          {"qwen3_5",
           configure,
           layer,
           {{"qwen3_5", "qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", tensors, translate_later,
             has_experts},
            {"qwen3_5", "qwen3_5_text", "Qwen3_5ForCausalLM", tensors, translate_dense}}}};
}

}  // namespace weft
