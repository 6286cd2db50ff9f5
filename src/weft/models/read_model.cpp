// From keys to a model: what all families share, and then the family's own.
#include "weft/config/images.h"
#include "weft/config/key_table.h"
#include "weft/config/load.h"
#include "weft/models/family.h"

namespace weft {
namespace {

constexpr int64_t kMaxHeadDim = 65536;
constexpr int64_t kMaxListedLayers = 65536;

void list_layers(ModelKeys& keys, ModelOptions& model) {
  const int64_t count = keys.integer("num_decoder_layers");
  keys.require(count <= kMaxListedLayers, {"base_num_decoder_layers", "global_parameter_scale"},
               fmt::format("a model has at most {} layers", kMaxListedLayers));
  for (int64_t layer = 0; layer < std::min(count, kMaxListedLayers); ++layer)
    model.layers.push_back(model.spec_of(model.cycle[layer % model.cycle.size()]));
}

void read_pipeline(ModelKeys& keys, ModelOptions& model) {
  if (!keys.flag("using_pipeline_parallelism")) return;
  const int64_t repeats = keys.integer("num_pipeline_repeats");
  const int64_t per_stage = keys.integer("num_layers_per_pipeline_stage");
  const int64_t pipelined = keys.integer("pipeline_parallel_layers");
  const int64_t eligible = std::ssize(model.layers_of(model.stack_name));
  keys.require(pipelined <= eligible, {"pipeline_parallel_layers"},
               fmt::format("only {} layers can be pipelined", eligible));
  const int64_t period = model.period_of(model.stack_name);
  keys.require(
      per_stage % period == 0, {"num_layers_per_pipeline_stage"},
      fmt::format("this model repeats a cycle of {0} unlike layers, so make it a multiple of {0}",
                  period));
  model.pipeline = {kRepeats(repeats), kStages(pipelined / repeats / per_stage),
                    kStageLayers(per_stage)};
}

MlpOptions read_mlp(ModelKeys& keys) {
  constexpr size_t kMaxActivations = 16;
  MlpOptions mlp = {keys.integer("mlp_dim"), keys.strings("mlp_activations")};
  for (std::string& name : mlp.activations) {
    name = to_lower(name);
    keys.require(
        contains(activation_names(), name), {"mlp_activations"},
        fmt::format("there is no activation '{}'; write a list such as [silu,linear] of {}",
                    excerpt(name), join(activation_names(), ", ")));
  }
  keys.require(mlp.activations.size() <= kMaxActivations, {"mlp_activations"},
               fmt::format("name at most {}", kMaxActivations));
  return mlp;
}

RopeOptions read_rope(ModelKeys& keys) {
  const std::string& type = keys.text("rope_type");
  const bool is_llama3 = type == "llama3.1";
  RopeOptions rope = {keys.real("rope_min_timescale"),          keys.real("rope_max_timescale"),
                      keys.real("rope_linear_scaling_factor"),  is_llama3,
                      keys.flag("rope_use_scale") && is_llama3, keys.real("rope_scale_factor"),
                      keys.real("rope_scale_first_length"),     keys.real("rope_scale_few_turns"),
                      keys.real("rope_scale_many_turns")};
  keys.require(type == "default" || rope.linear_scaling == 1, {"rope_linear_scaling_factor"},
               "it applies to rope_type=default only");
  if (type != "yarn") return rope;
  keys.require(rope.min_timescale == 1 && rope.max_timescale > 1,
               {"rope_min_timescale", "rope_max_timescale"}, "YaRN's timescales rise from 1");
  rope.yarn_scaling = true;
  rope.interleaved = keys.flag("rope_interleave");
  rope.stretch = keys.real("rope_factor");
  rope.first_context = keys.real("original_max_position_embeddings");
  rope.few_turns = keys.real("beta_slow");
  rope.many_turns = keys.real("beta_fast");
  rope.rounds_blend = keys.flag("rope_truncate");
  const double given = keys.real("rope_attention_factor");
  if (keys.flag("rope_attention_scaling")) rope.magnitude = yarn_magnitude(rope.stretch);
  if (given > 0) rope.magnitude = given;
  return rope;
}

void check_attention(ModelKeys& keys, const ModelOptions& model) {
  const AttentionOptions& attention = model.attention;
  keys.require(
      !attention.rotates || (model.rotated_features % 2 == 0 &&
                             model.rotated_features <= kMaxHeadDim && model.rotated_features > 0),
      {model.latent.heads > 0 ? "qk_rope_head_dim" : "head_dim"},
      fmt::format("RoPE rotates pairs of features, so it must be even, and at most {}",
                  kMaxHeadDim));
  keys.require(
      attention.moba.block == 0 || (attention.pattern.soft_cap == 0 &&
                                    !attention.pattern.is_local() && !attention.is_bidirectional),
      {"moba"},
      "MoBA takes no soft cap, window or chunks, and is causal; remove moba, or those keys");
}

std::optional<VisionOptions> read_vision(ModelKeys& keys) {
  const std::optional<ImageGeometry> geometry = image_geometry(keys.config());
  if (!geometry) return std::nullopt;
  const VisionOptions options = {*geometry,
                                 keys.integer("hidden_size_for_vit"),
                                 keys.integer("num_hidden_layers_for_vit"),
                                 keys.integer("num_attention_heads_for_vit"),
                                 keys.integer("intermediate_size_for_vit"),
                                 keys.real("rope_theta_for_vit"),
                                 keys.integer("projector_input_dim_for_vit")};
  keys.require(options.width % (options.heads * (options.is_gemma() ? 1 : 4)) == 0,
               {"hidden_size_for_vit", "num_attention_heads_for_vit"},
               "the heads must divide the width, and for Llama 4 into a multiple of 4");
  keys.require(keys.integer("num_channels_for_vit") == ImageGeometry::kChannels,
               {"num_channels_for_vit"}, "images are read as red, green and blue");
  keys.require(
      options.is_gemma() ||
          (options.projector_width == keys.integer("projector_output_dim_for_vit") &&
           options.projector_width == keys.integer("vision_output_dim_for_vit")),
      {"projector_input_dim_for_vit", "projector_output_dim_for_vit", "vision_output_dim_for_vit"},
      "each of these layers feeds the next, so they must be equal");
  return options;
}

}  // namespace

ModelOptions read_model(ModelKeys& keys) {
  ModelOptions model = {
      .block = keys.text("decoder_block"),
      .vocab = keys.integer("vocab_size"),
      .embed = keys.integer("emb_dim"),
      .prediction_layers = keys.integer("mtp_num_layers"),
      .attention = {keys.integer("num_query_heads"), keys.integer("num_kv_heads"),
                    keys.integer("head_dim")},
      .rope = read_rope(keys),
      .rotated_features = keys.integer("head_dim"),
      .mlp = read_mlp(keys),
      .norm_epsilon = static_cast<float>(keys.real("normalization_layer_epsilon")),
      .learned_positions = std::max<int64_t>(0, keys.integer("trainable_position_size")),
      .tied = keys.flag("logits_via_embedding"),
      .scales_tied_logits = keys.flag("normalize_embedding_logits")};
  if (keys.flag("soft_cap_untied_logits") || model.tied)
    model.logits_soft_cap = static_cast<float>(keys.positive("final_logits_soft_cap"));
  const Family& family = family_of(model.block);
  family.configure(keys, model);
  model.attention.rotates &= model.has_attention;
  model.attention.norm = model.norm();
  model.attention.is_bidirectional =
      keys.config().text("attention_type") == "full" && model.has_attention;
  if (model.attention.is_bidirectional) keys.tolerate("attention_type");
  list_layers(keys, model);
  if (family.edit_layers != nullptr) family.edit_layers(keys, model);
  check_attention(keys, model);
  read_pipeline(keys, model);
  model.vision = read_vision(keys);
  keys.finish();
  return model;
}

ModelOptions model_of(const std::map<std::string, std::string>& keys, const std::string& source) {
  ConfigSources sources = {.inherited = keys, .inherited_from = source, .is_without_devices = true};
  std::erase_if(sources.inherited, [](const auto& entry) {
    const Key* key = find_key(entry.first);
    return key == nullptr || key->role != KeyRole::kModel;
  });
  const Config config = load_config(sources);
  ModelKeys saved(config);
  return read_model(saved);
}

}  // namespace weft
