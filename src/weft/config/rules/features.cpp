// Checks on optional features, which hold whether or not Weft can run the feature.
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/config/named_meshes.h"
#include "weft/config/rules.h"

namespace weft {
namespace {

bool divides(int64_t divisor, int64_t value) { return divisor > 0 && value % divisor == 0; }

void check_attention(DraftConfig& config) {
  const auto needs_window = [&](const char* type, const char* window) {
    config.require(config.text("attention_type") != type || config.integer(window) > 0,
                   {"attention_type", window}, "this attention needs a positive window");
  };
  needs_window("chunk", "chunk_attn_window_size");
  needs_window("local_sliding", "sliding_window_size");
}

void check_routing(DraftConfig& config) {
  const int64_t groups = config.integer("n_routing_groups");
  if (groups == -1) return;
  const int64_t chosen = config.integer("topk_routing_group");
  config.require(chosen > 0 && (chosen < groups || groups == 1),
                 {"topk_routing_group", "n_routing_groups"},
                 "choose at least one group, and fewer than all");
  config.require(divides(groups, config.integer("num_experts")),
                 {"n_routing_groups", "num_experts"}, "the groups must divide the experts");
}

void check_experts(DraftConfig& config) {
  const int64_t experts = config.integer("num_experts");
  if (experts <= 1) return;
  check_routing(config);
  const bool has_dense_mlp = config.integer("interleave_moe_layer_step") != 1 ||
                             config.integer("first_num_dense_layers") != 0 ||
                             config.text("decoder_block") == "gemma4";
  const int64_t width = config.integer("base_moe_mlp_dim");
  // A preset may use base_mlp_dim for something else, such as its shared experts.
  const bool is_preset = config.origin("base_mlp_dim").layer == Layer::kPreset &&
                         config.origin("base_moe_mlp_dim").layer == Layer::kPreset;
  config.require(
      has_dense_mlp || is_preset || width == -1 || width == config.integer("base_mlp_dim"),
      {"base_mlp_dim", "base_moe_mlp_dim"},
      "every layer has experts, so the two widths must be equal");

  int64_t expert_ways = 1;
  for (const std::string& axis : expert_axes(config)) expert_ways *= mesh_size(config, axis);
  const int64_t tensor_ways = mesh_size(config, "tensor") * mesh_size(config, "tensor_sequence") *
                              mesh_size(config, "tensor_transpose");
  if (config.flag("sparse_matmul")) {
    config.require(
        divides(expert_ways, experts),
        {"num_experts", "ici_expert_parallelism", "dcn_expert_parallelism"},
        fmt::format("the experts cannot be split {} ways; choose degrees that divide them",
                    expert_ways));
    config.require(
        divides(tensor_ways, config.integer("emb_dim")), {"base_emb_dim", "ici_tensor_parallelism"},
        fmt::format("the embedding cannot be split {} ways; choose degrees that divide it",
                    tensor_ways));
  }
  config.require(
      !config.flag("use_ring_of_experts") || expert_ways > 1 ||
          config.origin("use_ring_of_experts").layer == Layer::kPreset,
      {"use_ring_of_experts", "ici_expert_parallelism"},
      "a ring needs expert parallelism; raise that degree, or set use_ring_of_experts=false");
  config.require(
      !config.flag("shard_exp_on_fsdp") ||
          (divides(mesh_size(config, "fsdp"), experts) && expert_ways == 1 && tensor_ways == 1),
      {"shard_exp_on_fsdp", "num_experts", "ici_fsdp_parallelism"},
      "FSDP must divide the experts, with no expert or tensor parallelism");
}

void check_model(DraftConfig& config) {
  config.require(config.text("decoder_block") != "llama4" ||
                     divides(config.integer("interleave_moe_layer_step"),
                             config.integer("base_num_decoder_layers")),
                 {"interleave_moe_layer_step", "base_num_decoder_layers"},
                 "the step must divide the layers");
  config.require(config.integer("mtp_eval_target_module") >= 0, {"mtp_eval_target_module"},
                 "it cannot be negative; 0 turns it off");
  config.require(
      config.integer("mtp_num_layers") <= 0 || config.text("model_call_mode") != "inference",
      {"mtp_num_layers", "model_call_mode"}, "set mtp_num_layers=0 for inference");
  if (!config.flag("use_multimodal")) return;
  const std::string& name = config.text("model_name");
  // A checkpoint may yet say what the model is.
  const bool is_open =
      config.origin("decoder_block").layer == Layer::kDefault && !weights_path(config).empty();
  config.require(is_open || name.starts_with("gemma3") || name.starts_with("llama4") ||
                     reads_images(config) || config.text("vision_encoder_block") != "none" ||
                     config.origin("use_multimodal").layer == Layer::kPreset,
                 {"use_multimodal", "model_name"}, "this model takes no images; try gemma3-4b");
  config.require(!config.flag("use_sft") || config.flag("sft_train_on_completion_only"),
                 {"use_multimodal", "use_sft", "sft_train_on_completion_only"},
                 "with images, train on completions only");
}

void check_quantization(DraftConfig& config) {
  config.require(!config.flag("quantize_kvcache") || !config.text("kv_quant_axis").empty(),
                 {"quantize_kvcache", "kv_quant_axis"}, "choose the axis dkv or heads_and_dkv");
  const Strings methods = {"",         "int8",     "int4",     "fp4",     "fp8",
                           "fp8_e4m3", "fp8_e5m2", "fp8_full", "fp8_gpu", "fp8_nanoo"};
  config.require(
      !config.flag("use_qwix_quantization") || contains(methods, config.text("quantization")),
      {"use_qwix_quantization", "quantization"}, "choose one of '" + join(methods, "', '") + "'");
  const Json& bounds = config.value("constant_bound_config");
  const Json numbers = bounds.is_array()
                           ? bounds
                           : Json::parse("[" + bounds.get<std::string>() + "]", nullptr, false);
  const bool is_valid = numbers.is_array() && (numbers.empty() || numbers.size() == 6) &&
                        std::all_of(numbers.begin(), numbers.end(),
                                    [](const Json& x) { return x.is_number() && x > 0; });
  if (config.require(is_valid, {"constant_bound_config"},
                     "give six positive numbers with commas between, or none")) {
    config.derive("constant_bound_config", numbers);
    if (!numbers.empty() && config.text("quantization").empty())
      config.warn(config.cite("constant_bound_config") +
                  " has no effect without quantization, such as quantization=fp8_full");
  }
}

void check_operations(DraftConfig& config) {
  if (!config.flag("enable_emergency_checkpoint") &&
      !config.flag("enable_multi_tier_checkpointing") &&
      !config.text("local_checkpoint_directory").empty()) {
    config.warn(config.cite("local_checkpoint_directory") +
                " has no effect without enable_emergency_checkpoint");
  }
  if (const int64_t period = config.integer("profile_periodically_period"); period > 0) {
    config.require(!config.text("profiler").empty(), {"profile_periodically_period", "profiler"},
                   "choose a profiler too");
    config.require(period >= config.integer("profiler_steps"),
                   {"profile_periodically_period", "profiler_steps"},
                   "the period must be at least as long as a profile");
  }
  for (const char* mode : {"enable_multi_tier_checkpointing", "enable_emergency_checkpoint"}) {
    config.require(!config.flag(mode) || (!config.text("local_checkpoint_directory").empty() &&
                                          config.integer("local_checkpoint_period") > 0),
                   {mode, "local_checkpoint_directory", "local_checkpoint_period"},
                   "this needs a local directory and a positive period");
    config.require(!config.flag(mode) || config.flag("enable_checkpointing"),
                   {mode, "enable_checkpointing"}, "this needs checkpointing on");
  }
  const std::string interval = "multi_tier_checkpointing_backup_interval_";
  config.require(!config.flag("enable_multi_tier_checkpointing") ||
                     config.value(interval + "minutes") > 0 || config.value(interval + "steps") > 0,
                 {"enable_multi_tier_checkpointing", interval + "minutes"},
                 "this needs a positive backup interval");
  // Training needs no prefill, so a short row is refused only if the user chose both lengths.
  config.require(
      !config.origin("max_prefill_predict_length").is_changed ||
          config.integer("max_prefill_predict_length") <= config.integer("max_target_length"),
      {"max_prefill_predict_length", "max_target_length"},
      "max_target_length must hold the prompt and the output");
}

}  // namespace

void check_features(DraftConfig& config) {
  check_attention(config);
  check_experts(config);
  check_model(config);
  check_quantization(config);
  check_operations(config);
}

}  // namespace weft
