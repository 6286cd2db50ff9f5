#include "weft/models/configure.h"

#include <cmath>

namespace weft {
namespace {

RouterOptions read_router(ModelKeys& keys) {
  RouterOptions router = {keys.integer("num_experts"), keys.integer("num_experts_per_tok")};
  keys.require(router.experts > 1 && router.picks <= router.experts,
               {"num_experts", "num_experts_per_tok"},
               "this decoder_block needs several experts, and at least as many as a token chooses");
  if (keys.flag("routed_bias")) router.bias = RouterOptions::Bias::kTrained;
  if (!keys.flag("sparse_matmul")) router.capacity_factor = keys.positive("capacity_factor");
  router.reports_balance = keys.real("load_balance_loss_weight") > 0;
  if (!keys.optional_flag("normalize_routed_weights").value_or(true)) {
    router.score = RouterOptions::Score::kSoftmax;
    router.weighting = RouterOptions::Weighting::kUnchanged;
  }
  for (const char* key : {"norm_topk_prob", "use_ring_of_experts", "ragged_buffer_factor",
                          "moe_exclude_padding_from_routing"})
    keys.tolerate(key);
  return router;
}

}  // namespace

void configure_attention(ModelKeys& keys, ModelOptions& model) {
  const std::string& type = keys.text("attention_type");
  keys.require(type != "mla", {"attention_type", "decoder_block"},
               "latent attention comes with decoder_block=deepseek");
  if (type == "local_sliding") model.attention.pattern.window = keys.integer("sliding_window_size");
  if (type == "chunk") model.attention.pattern.chunk = keys.integer("chunk_attn_window_size");
  if (keys.flag("moba"))
    model.attention.moba = {keys.integer("moba_chunk_size"), keys.integer("moba_topk")};
  model.attention.has_sinks = keys.flag("attention_sink");
}

void configure_windows(ModelKeys& keys, ModelOptions& model, int64_t period) {
  model.attention.pattern.window = keys.integer("sliding_window_size");
  keys.require(model.attention.pattern.window > 0, {"sliding_window_size", "decoder_block"},
               "this decoder_block needs a positive window");
  if (period > 0) {
    if (const int64_t given = keys.integer("global_attention_interval"); given > 0) period = given;
    model.cycle.resize(period, model.cycle[0]);
    model.cycle.back().is_local = false;
  }
  keys.tolerate("inhomogeneous_layer_cycle_interval");

  const double timescale = keys.positive("local_rope_max_timescale");
  const bool is_unscaled = !keys.flag("local_rope_scaling");
  if (timescale == 0 && !is_unscaled) return;
  RopeOptions& local = model.local_rope.emplace(model.rope);
  if (is_unscaled)
    local = {model.rope.min_timescale, model.rope.max_timescale, 1, model.rope.interleaved};
  if (timescale > 0) local.max_timescale = timescale;
}

void scale_scores(ModelOptions& model) {
  model.attention.scale = 1 / std::sqrt(model.attention.head_dim);
}

void configure_experts(ModelKeys& keys, ModelOptions& model, const std::string& width_key) {
  MixtureOptions& mixture = model.mixture;
  mixture.rounds_to_fp8 = keys.flag("quantize_experts");
  mixture.router = read_router(keys);
  keys.tolerate("base_moe_mlp_dim");
  mixture.width = keys.integer(width_key) > 0 ? keys.integer(width_key) : model.mlp.width;
  mixture.has_bias = keys.flag("mlp_bias");
  mixture.shards_experts_on_fsdp = keys.flag("shard_exp_on_fsdp");
  const Strings& activations = model.mlp.activations;
  std::optional<Gate> gate = gate_named(activations[0]);
  if (mixture.unit.is_shifted)
    gate = activations[0] == "sigmoid" ? std::optional(Gate::kSilu) : std::nullopt;
  keys.require(gate && activations.size() == 2 && activations[1] == "linear", {"mlp_activations"},
               mixture.unit.is_shifted ? "these experts take [sigmoid,linear]"
                                       : "experts take [silu,linear] or [gelu,linear]");
  mixture.unit.gate = gate.value_or(Gate::kSilu);
  for (LayerKind& kind : model.cycle) kind.has_experts = true;
}

}  // namespace weft
