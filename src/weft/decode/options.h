#pragma once

#include "weft/base/setting.h"
#include "weft/chat/template_choice.h"
#include "weft/decode/sampling.h"
#include "weft/image/markers.h"
#include "weft/models/options.h"
#include "weft/shard/sharding.h"

namespace weft {

// How a model's weights are held for decoding.
struct DecodingLayoutOptions {
  ModelOptions model;
  ShardingOptions sharding;
  NumberFormat format = NumberFormat::kFloat32;  // A quantized checkpoint keeps its own.
  bool narrows_activations = false;              // In the CPU's matmuls, to suit that format.
};

struct RunnerOptions {
  int64_t batch_slots = 1;  // The requests that run at once.
  int64_t max_length = 2048;
  bool may_shorten = false;  // That length is only the model's context, and nobody asked for it.
  int64_t prefill_chunk = 256;
  bool pads_steps = false;    // On XLA, to one size, so that no bit depends on the batch.
  bool screens_head = false;  // Where it can, and memory allows.

  // For speculative decoding.
  int64_t draft_tokens = 0;       // The most that follow a request's own token in a step.
  int64_t prediction_layers = 0;  // Those of multi-token prediction that it also runs.
  int32_t number = 0;             // Among the job's runners.

  // Of the KV cache.
  int64_t page_tokens = 32;
  std::optional<int64_t> pages;  // By default, a row for each batch slot, as far as memory allows.
  std::optional<int64_t> window_pages;  // By default, a window and a step for each batch slot.
  Setting<bool> caches_prefixes;        // That default then has room for their windows too.
  double memory_share = 0.8;            // Of what the weights leave, the most that those may take.
  int64_t most_request_pages = std::numeric_limits<int32_t>::max();
  std::optional<NumberFormat> quantized_format;
  bool allows_bfloat16 = false;
  bool scales_each_head = false;
};

struct SpeculationOptions {
  enum class Method { kNone, kNgram, kDraftModel, kMtp };

  Method method = Method::kNone;
  std::string cited;  // The key that chose it, for messages.
  // The lengths of the n-grams that are looked up.
  int64_t shortest_match = 2;
  int64_t longest_match = 16;
};

struct SchedulerOptions {
  Setting<bool> caches_prefixes;
  int64_t prefix_cache_bytes = std::numeric_limits<int64_t>::max();
  bool interleaves_prefill = false;  // Decoding goes on beside prefill.
  SpeculationOptions speculation;
};

// What the keys say of a request. The model's generation_config.json gives the rest.
struct RequestOptions {
  Sampling sampling;
  bool has_strategy = false;  // The user chose how to sample.
  std::optional<double> temperature;
  std::optional<Strings> stops;
  Setting<int64_t> max_length;
  std::string system_prompt;
  std::string image_paths;

  // For `weft decode` and its one prompt.
  std::string prompt;
  Setting<int64_t> prefill_length;
  Setting<std::string> expected_start;
  bool uses_chat_template = false;
  bool returns_log_probs = false;
};

struct DecodeOptions {
  DecodingLayoutOptions layout;
  RunnerOptions runner;
  SchedulerOptions scheduler;
  RequestOptions request;
  ChatOptions chat;
  std::optional<ImageOptions> images;
};

}  // namespace weft
