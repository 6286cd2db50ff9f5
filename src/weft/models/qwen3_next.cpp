// Qwen3-Next: gated delta nets, with gated attention in the last layer of each cycle, and experts.

#include "weft/models/family.h"
#include "weft/models/tensor_table.h"
#include "weft/models/translation.h"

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

  configure_experts(keys, model, "moe_mlp_dim");
  if (keys.integer("shared_experts") == 0) return;
  const auto width = static_cast<int64_t>(keys.positive("shared_intermediate_size"));
  model.shared_width = width > 0 ? width : model.mixture.width;
}

Tensor experts_and_shared(const Scope& scope, const Tensor& x, const Sequence& sequence,
                          const ModelOptions& model) {
  constexpr Axis kOne{"one"};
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

std::vector<TensorPair> tensors(const ModelOptions& model) {
  TensorTable table(model, 1);
  for (const char* name : {"input_layernorm", "post_attention_layernorm"}) table.norm(name, name);
  table.attention("attention.attention");
  for (const char* name : {"in_proj_qkvz", "in_proj_ba", "out_proj"})
    table.add(fmt::format("attention.{}.kernel", name), fmt::format("linear_attn.{}.weight", name),
              1);
  table.add("attention.conv1d.kernel", "linear_attn.conv1d.weight", 0,
            TensorPair::Arrangement::kReversed);
  table.add("attention.A_log", "linear_attn.A_log");
  table.add("attention.dt_bias", "linear_attn.dt_bias");
  table.add("attention.norm.rms_norm.scale", "linear_attn.norm.weight");
  table.experts("mlp.routed_experts");
  table.mlp("mlp.shared_expert", "mlp.shared_expert");
  table.add("mlp.shared_expert_gate.kernel", "mlp.shared_expert_gate.weight", 1);
  return table.finish();
}

void translate(Translation& t) {
  t.assume(
      R"({"head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25, "norm_topk_prob": true,
               "full_attention_interval": 4})");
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

  translate_qwen_experts(t);
  t.ours("shared_experts", 1);
  t.ignore({"shared_intermediate_size"});
  if (!t.imports()) {
    t.theirs("shared_expert_intermediate_size", t.model().shared_width);
  } else if (t.field("shared_expert_intermediate_size") != t.field("moe_intermediate_size")) {
    t.same("shared_intermediate_size", "shared_expert_intermediate_size");
  }
}

}  // namespace

Families qwen3_next_families() {
  return {{"qwen3_next",
           configure,
           layer,
           {{"qwen3_next", "qwen3_next", "Qwen3NextForCausalLM", tensors, translate}}}};
}

}  // namespace weft
