#include "weft/job/options/decoding.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/base/log.h"
#include "weft/config/images.h"
#include "weft/config/setting.h"
#include "weft/job/lineage.h"
#include "weft/job/options/backend.h"
#include "weft/job/options/model.h"
#include "weft/job/options/sharding.h"
#include "weft/job/options/tokenizer.h"
#include "weft/models/decoder.h"

namespace weft {
namespace {

std::optional<NumberFormat> integer_format(const std::string& name) {
  if (name != "int8" && name != "int4") return std::nullopt;
  return name == "int8" ? NumberFormat::kInt8 : NumberFormat::kInt4;
}

// vLLM would apply any other override to the model's config.json.
bool names_only_maxtexts_model(const Json& overrides) {
  constexpr const char* kModel = "MaxTextForCausalLM";
  return overrides.size() == 1 && overrides.contains("architectures") &&
         (overrides["architectures"] == kModel ||
          overrides["architectures"] == Json::array({kModel}));
}

// A filter of 0 or less is off.
void filter_as_vllm(const Config& config, Sampling& sampling) {
  const double share = config.real("decode_sampling_nucleus_p");
  if (share > 1) fail("{}: give a share of at most 1", config.cite("decode_sampling_nucleus_p"));
  sampling.top_k = std::max<int64_t>(0, config.integer("decode_sampling_top_k"));
  sampling.top_p = share > 0 ? share : 1;
  sampling.tempers_first = true;
}

// Gives the runner what the method needs of it.
void make_room_for_drafts(const Config& config, DecodeOptions& options) {
  using Method = SpeculationOptions::Method;
  const SpeculationOptions& speculation = options.scheduler.speculation;
  if (speculation.method == Method::kNone) return;
  RunnerOptions& runner = options.runner;
  if (traits_of(options.layout.model, runner.max_length).is_recurrent)
    fail("{}: this model's recurrent state cannot be rolled back after a draft; remove the key",
         speculation.cited);
  const int64_t asked = config.integer("num_speculative_tokens");
  const int64_t layers = options.layout.model.prediction_layers;
  const int64_t usual = speculation.method == Method::kNgram ? 7 : 4;
  runner.draft_tokens = asked > 0 ? asked : usual;
  if (speculation.method == Method::kDraftModel) runner.memory_share = 0.5;
  if (speculation.method != Method::kMtp) return;
  if (layers == 0)
    fail("{}: the model has no layers of multi-token prediction, by {}; choose ngram",
         speculation.cited, config.cite("mtp_num_layers"));
  if (asked > layers)
    fail("{}: each of {} drafts one token; lower it", config.cite("num_speculative_tokens"),
         config.cite("mtp_num_layers"));
  runner.draft_tokens = runner.prediction_layers = asked > 0 ? asked : layers;
}

}  // namespace

Strings decoding_obstacles(const Config& config) {
  Strings obstacles;
  const auto require = [&](bool holds, const char* key, const char* remedy) {
    if (!holds) obstacles.push_back(config.cite(key) + ": " + remedy);
  };
  const std::string format = setting<std::string>(config, "quantization").value;
  require(format.empty() || integer_format(format), "quantization",
          "that is for training; decode with int8, int4 or no quantization");
  require(config.text("save_quantized_params_path").empty() || integer_format(format),
          "save_quantized_params_path", "this needs quantization=int8 or int4");
  require(!config.flag("using_pipeline_parallelism"),
          config.value("dcn_mesh").contains("stage") ? "dcn_pipeline_parallelism"
                                                     : "ici_pipeline_parallelism",
          "decoding has no pipeline; use ici_tensor_parallelism, ici_autoregressive_parallelism or "
          "ici_expert_parallelism");
  require(config.text("attention_type") != "full", "attention_type",
          "that sees later tokens, so it has no KV cache; set attention_type=global");
  const Json& overrides = config.value("vllm_hf_overrides");
  require(overrides.empty() || names_only_maxtexts_model(overrides), "vllm_hf_overrides",
          "only {architectures: [MaxTextForCausalLM]} is supported; change the model by its own "
          "keys, with override_model_config=true");
  return obstacles;
}

DecodingLayoutOptions decoding_layout_options(const Config& config, const Target& target) {
  if (const Strings obstacles = decoding_obstacles(config); !obstacles.empty())
    throw Error(obstacles[0]);
  check_length(config);
  ModelOptions model = model_options(config, target);
  // Its matrices are packed in their own format, and the other weights are too few to matter.
  if (target.has_decoding_kernels) model.precision.weights = DType::kFloat32;
  return {model, sharding_options(config),
          integer_format(setting<std::string>(config, "quantization").value)
              .value_or(config.text("weight_dtype") == "bfloat16" ? NumberFormat::kBFloat16
                                                                  : NumberFormat::kFloat32),
          config.text("dtype") == "bfloat16" && !multiplies_exactly(config)};
}

RunnerOptions runner_options(const Config& config, int64_t batch_slots) {
  RunnerOptions options = {.batch_slots = batch_slots,
                           .max_length = config.integer("max_target_length"),
                           .may_shorten = length_is_whole_context(config),
                           .prefill_chunk = config.integer("prefill_chunk_size"),
                           .pads_steps = config.flag("batch_invariant"),
                           .screens_head = config.flag("screen_lm_head"),
                           .page_tokens = config.integer("pagedattn_tokens_per_page"),
                           .most_request_pages = config.integer("pagedattn_max_pages_per_group"),
                           .allows_bfloat16 = config.text("dtype") == "bfloat16",
                           .scales_each_head = config.text("kv_quant_axis") == "dkv"};
  if (const char* most = "max_num_batched_tokens"; !config.is_null(most))
    options.prefill_chunk = std::min(options.prefill_chunk, config.integer(most));
  if (config.is_set("pagedattn_num_pages") || config.text("attention") == "paged")
    options.pages = config.integer("pagedattn_num_pages");
  if (const int64_t pages = config.integer("pagedattn_window_pages"); pages > 0)
    options.window_pages = pages;
  options.caches_prefixes = setting<bool>(config, "enable_prefix_caching");
  if (config.flag("quantize_kvcache"))
    options.quantized_format =
        integer_format(config.text("kv_quant_dtype")).value_or(NumberFormat::kE4M3);
  return options;
}

int64_t served_batch_slots(const Config& config) {
  constexpr double kMostSlots = 4096;
  if (!config.is_null("max_num_seqs")) return config.integer("max_num_seqs");
  const double slots =
      std::ceil(config.real("per_device_batch_size") * config.real("num_target_devices"));
  if (slots > kMostSlots)
    fail("{}: at most {} requests run at once; lower it", config.cite("per_device_batch_size"),
         kMostSlots);
  return static_cast<int64_t>(slots);
}

Sampling sampling_options(const Config& config) {
  const std::string& strategy = config.text("decode_sampling_strategy");
  Sampling sampling = {
      .temperature = strategy == "greedy" ? 0 : config.real("decode_sampling_temperature"),
      .seed = static_cast<uint64_t>(config.integer("init_weights_seed"))};
  if (strategy == "vllm") {
    filter_as_vllm(config, sampling);
    return sampling;
  }
  const auto takes = [&](const char* key, const char* own_strategy, bool is_valid,
                         const char* range) {
    const bool is_used = strategy == own_strategy || strategy == "composite";
    if (is_used && !is_valid)
      fail("{} needs {}: {}", config.cite("decode_sampling_strategy"), range, config.cite(key));
    if (!is_used && config.origin(key).is_changed)
      log_warning("{} has no effect unless decode_sampling_strategy is {} or composite",
                  config.cite(key), own_strategy);
    return is_used;
  };
  const int64_t count = config.integer("decode_sampling_top_k");
  const double share = config.real("decode_sampling_nucleus_p");
  if (takes("decode_sampling_top_k", "topk", count > 0, "a count of 1 or more"))
    sampling.top_k = count;
  if (takes("decode_sampling_nucleus_p", "nucleus", share >= 0 && share <= 1,
            "a share from 0 to 1"))
    sampling.top_p = share;
  return sampling;
}

RequestOptions request_options(const Config& config) {
  RequestOptions options = {
      .sampling = sampling_options(config),
      .has_strategy = config.is_set("decode_sampling_strategy") ||
                      config.origin("decode_sampling_strategy").is_changed,
      .max_length = setting<int64_t>(config, "max_target_length"),
      .system_prompt = config.text("system_prompt"),
      .image_paths = config.text("image_path"),
      .prompt = config.text("prompt"),
      .prefill_length = setting<int64_t>(config, "max_prefill_predict_length"),
      .expected_start = setting<std::string>(config, "autoregressive_decode_assert"),
      .uses_chat_template = config.flag("use_chat_template"),
      .returns_log_probs = config.flag("return_log_prob")};
  if (config.is_set("decode_sampling_temperature"))
    options.temperature = config.real("decode_sampling_temperature");
  if (!config.is_null("stop_strings")) options.stops = config.strings("stop_strings");
  if (!options.image_paths.empty() && !reads_images(config))
    fail("{} needs use_multimodal=true, with Gemma 3 or Llama 4", config.cite("image_path"));
  return options;
}

SpeculationOptions speculation_options(const Config& config) {
  using Method = SpeculationOptions::Method;
  const std::string& name = config.text("speculative_method");
  const bool has_model = !config.text("speculative_model").empty();
  SpeculationOptions options = {
      .cited = config.cite(name.empty() ? "speculative_model" : "speculative_method"),
      .shortest_match = config.integer("prompt_lookup_min"),
      .longest_match = config.integer("prompt_lookup_max")};
  if (name == "ngram") options.method = Method::kNgram;
  if (name == "mtp") options.method = Method::kMtp;
  if (name == "draft_model" || (name.empty() && has_model)) options.method = Method::kDraftModel;

  const auto require = [&](const char* key, bool is_used, const char* needed) {
    if (!is_used && config.origin(key).is_changed)
      fail("{} has no effect without {}; set that, or remove the key", config.cite(key), needed);
  };
  require("num_speculative_tokens", options.method != Method::kNone, "speculative_method");
  require("speculative_model", options.method == Method::kDraftModel,
          "speculative_method=draft_model");
  for (const char* key : {"prompt_lookup_min", "prompt_lookup_max"})
    require(key, options.method == Method::kNgram, "speculative_method=ngram");
  if (options.method == Method::kDraftModel && !has_model)
    fail("{} needs speculative_model, the draft model's checkpoint", options.cited);
  if (options.shortest_match > options.longest_match)
    fail("{} is more than {}; lower it", config.cite("prompt_lookup_min"),
         config.cite("prompt_lookup_max"));
  return options;
}

DecodeOptions decode_options(const Config& config, const Target& target) {
  DecodeOptions options = {
      decoding_layout_options(config, target),
      runner_options(config),
      {setting<bool>(config, "enable_prefix_caching"), config.integer("prefix_caching_hbm_byte"),
       config.flag("use_chunked_prefill"), speculation_options(config)},
      request_options(config),
      chat_options(config),
      image_options(config)};
  make_room_for_drafts(config, options);
  if (options.runner.window_pages && !options.layout.model.attention.pattern.is_local())
    fail("{} has no effect on a model without a sliding window; remove the key",
         config.cite("pagedattn_window_pages"));
  return options;
}

}  // namespace weft
