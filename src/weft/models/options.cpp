#include "weft/models/options.h"

#include "weft/base/error.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

LayerStack layer_stack(const Config& config) {
  LayerStack stack = {config.integer("num_decoder_layers")};
  if (!config.flag("using_pipeline_parallelism")) return stack;
  const int64_t repeats = config.integer("num_pipeline_repeats");
  const int64_t per_stage = config.integer("num_layers_per_pipeline_stage");
  stack.pipeline = {kRepeats(repeats),
                    kStages(config.integer("pipeline_parallel_layers") / repeats / per_stage),
                    kStageLayers(per_stage)};
  return stack;
}

}  // namespace

DType dtype_of(const Config& config, const std::string& key, const Target& target) {
  const std::string& name = config.text(config.text(key).empty() ? "weight_dtype" : key);
  return target.has_bfloat16 && name == "bfloat16" ? DType::kBFloat16 : DType::kFloat32;
}

ModelOptions ModelOptions::from(const Config& config, const Target& target) {
  constexpr int64_t kMaxHeadDim = 65536;
  constexpr size_t kMaxActivations = 16;
  const bool is_llama3 = config.text("rope_type") == "llama3.1";
  ModelOptions options = {
      .block = config.text("decoder_block"),
      .vocab = config.integer("vocab_size"),
      .embed = config.integer("emb_dim"),
      .layers = layer_stack(config),
      .attention = {config.integer("num_query_heads"), config.integer("num_kv_heads"),
                    config.integer("head_dim")},
      .rope = {config.real("rope_min_timescale"), config.real("rope_max_timescale"),
               config.real("rope_linear_scaling_factor"), is_llama3,
               is_llama3 && config.flag("rope_use_scale"), config.real("rope_scale_factor"),
               config.real("rope_scale_first_length"), config.real("rope_scale_few_turns"),
               config.real("rope_scale_many_turns")},
      .mlp = {config.integer("mlp_dim"), config.strings("mlp_activations")},
      .norm_epsilon = static_cast<float>(config.real("normalization_layer_epsilon")),
      .tied = config.flag("logits_via_embedding"),
      .scales_tied_logits = config.flag("normalize_embedding_logits"),
      .precision = {dtype_of(config, "weight_dtype", target), dtype_of(config, "dtype", target)}};
  if (!config.flag("logits_dot_in_fp32")) options.logits_operands = options.precision.activations;

  Problems problems;
  for (std::string& name : options.mlp.activations) {
    name = to_lower(name);
    if (contains(activation_names(), name)) continue;
    problems.add("{}: there is no activation '{}'; write a list such as [silu,linear] of {}",
                 config.cite("mlp_activations"), excerpt(name), join(activation_names(), ", "));
  }
  if (options.mlp.activations.size() > kMaxActivations) {
    problems.add("{}: name at most {}", config.cite("mlp_activations"), kMaxActivations);
  }
  const int64_t head_dim = options.attention.head_dim;
  if (options.has_attention() && (head_dim % 2 != 0 || head_dim > kMaxHeadDim)) {
    problems.add("{}: RoPE rotates pairs of features, so it must be even, and at most {}",
                 config.cite("head_dim"), kMaxHeadDim);
  }
  if (is_llama3 && options.rope.linear_scaling != 1) {
    problems.add("{}: it applies to rope_type=default only",
                 config.cite("rope_linear_scaling_factor"));
  }
  problems.raise_if_any("the model cannot be built");
  return options;
}

}  // namespace weft
