#include "weft/serve/common_fields.h"

#include <algorithm>
#include <random>

#include "weft/base/random.h"

namespace weft {
namespace {

constexpr int64_t kMostCompletions = 128;
constexpr int64_t kMostBiases = 200'000;

Strings parse_stops(Fields& fields, const Strings& usual) {
  constexpr size_t kMostStops = 32;
  constexpr size_t kMostBytes = 256;
  const Json& given = fields.value("stop");
  if (given.is_null()) return usual;
  Strings stops;
  for (const Json& stop : given) {  // A lone value is its own list.
    if (given.is_object() || !stop.is_string() || stops.size() == kMostStops ||
        stops.emplace_back(stop).size() > kMostBytes)
      Fields::refuse("stop",
                     fmt::format("it must be a string of at most {} bytes, or a list of up to {}",
                                 kMostBytes, kMostStops));
  }
  return stops;
}

std::map<int32_t, float> parse_bias(Fields& fields) {
  constexpr double kLargest = 100;
  const Json& given = fields.value("logit_bias");
  std::map<int32_t, float> bias;
  for (const auto& item : given.items()) {
    const int64_t token = parse_integer(item.key()).value_or(-1);
    if (!given.is_object() || token < 0 || token > kMostTokens || !item.value().is_number() ||
        std::abs(item.value().get<double>()) > kLargest)
      Fields::refuse("logit_bias", "it must map token ids to numbers from -100 to 100");
    bias[static_cast<int32_t>(token)] = item.value();
  }
  return bias;
}

Sampling parse_sampling(Fields& fields, Sampling sampling) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  constexpr int64_t kNoSeed = -1;  // As in vLLM and llama.cpp.
  sampling.temperature = fields.real("temperature", sampling.temperature, 0, 2);
  sampling.tempers_first |= !fields.value("top_p").is_null();
  sampling.top_p = fields.real("top_p", sampling.top_p, 0, 1);
  sampling.top_k = fields.integer("top_k", sampling.top_k, -1, kMostTokens);
  sampling.min_p = fields.real("min_p", sampling.min_p, 0, 1);
  sampling.applies_min_p_first = !fields.value("min_p").is_null();
  const int64_t seed = fields.integer("seed", kNoSeed, -kLargest - 1, kLargest);
  sampling.seed = seed == kNoSeed ? std::random_device()() : seed;
  sampling.presence_penalty = fields.real("presence_penalty", 0, -2, 2);
  sampling.frequency_penalty = fields.real("frequency_penalty", 0, -2, 2);
  sampling.repetition_penalty =
      fields.real("repetition_penalty", sampling.repetition_penalty, 0.01, 100);
  sampling.bias = parse_bias(fields);
  return sampling;
}

Tokens parse_stop_tokens(Fields& fields, const Tokenizer& tokenizer) {
  constexpr size_t kMostStopTokens = 256;
  const Json& given = fields.value("stop_token_ids");
  if (given.is_null()) return {};
  if (!is_token_list(given, tokenizer) || given.size() > kMostStopTokens)
    Fields::refuse("stop_token_ids", fmt::format("it must be a list of up to {} token ids below {}",
                                                 kMostStopTokens, tokenizer.size()));
  return given.get<Tokens>();
}

void parse_stream_options(Fields& fields, ApiRequest& parsed) {
  const Json& options = fields.value("stream_options");
  for (const auto& item : options.items()) {
    const bool is_known =
        contains({"include_usage", "continuous_usage_stats", "include_obfuscation"}, item.key());
    const Json& value = item.value();
    if (!options.is_object() || !(value.is_null() || value == false || (is_known && value == true)))
      Fields::refuse("stream_options", R"(it must be like {"include_usage": true})");
  }
  const auto has = [&](const char* name) {
    return options.contains(name) && options[name] == true;
  };
  parsed.streams_usage = has("include_usage");
  parsed.streams_running_usage = parsed.streams_usage && has("continuous_usage_stats");
}

std::string parse_salt(Fields& fields) {
  constexpr size_t kMostBytes = 1024;
  const Json& given = fields.value("cache_salt");
  std::string salt = given.is_string() ? given.get<std::string>() : "";
  if (!given.is_null() && (salt.empty() || salt.size() > kMostBytes))
    Fields::refuse("cache_salt", fmt::format("it must be a string of 1 to {} bytes", kMostBytes));
  return salt;
}

// Labels, and hints on speed and storage.
void accept_hints(Fields& fields) {
  for (const char* name :
       {"user", "metadata", "safety_identifier", "request_id", "session_id", "service_tier",
        "priority", "store", "prediction", "stream_interval", "prompt_cache_key",
        "prompt_cache_retention", "cache_prompt", "id_slot", "guided_decoding_backend",
        "spaces_between_special_tokens", "truncation_side", "mm_payload", "return_mm_kwargs"})
    fields.value(name);
  if (const Json& cache = fields.value("prompt_cache_options");
      cache.contains("prewarm") && cache["prewarm"] == true)
    Fields::refuse("prompt_cache_options", "prewarm is not supported; ask for one token instead");
}

// Clients send their defaults for features of OpenAI's, vLLM's and llama.cpp's that Weft lacks.
void accept_neutral_fields(Fields& fields) {
  static const Json kNeutral = parse_json(R"({
    "modalities": ["text"], "verbosity": "medium",
    "watermarking": false, "length_penalty": 1, "use_beam_search": false,
    "early_stopping": false, "no_repeat_ngram_size": 0, "bad_words": [], "logits_processors": [],
    "include_stop_str_in_output": false, "skip_special_tokens": false, "include_reasoning": true,
    "documents": [], "return_prompt_text": false, "return_token_offsets": false,
    "return_weight_versions": false, "routed_experts_prompt_start": 0, "vllm_xargs": {},
    "mm_processor_kwargs": {}, "media_io_kwargs": {}, "timings_per_token": false,
    "return_token_ids": false, "return_tokens_as_token_ids": false, "typical_p": 1, "top_a": 0,
    "tfs_z": 1, "mirostat": 0, "repeat_penalty": 1, "n_probs": 0})");
  for (const auto& [name, usual] : kNeutral.items())
    fields.require_usual(name, usual,
                         "only " + dump_json(usual) + " is supported; send that, or leave it out");
}

}  // namespace

bool is_token_list(const Json& given, const Tokenizer& tokenizer) {
  return given.is_array() && std::all_of(given.begin(), given.end(), [&](const Json& id) {
           return id.is_number_unsigned() &&
                  id.get<uint64_t>() < static_cast<uint64_t>(tokenizer.size());
         });
}

Request parse_common(Fields& fields, const ServedModels& models, ApiRequest& parsed) {
  const ServedModel& served = models.named(fields.value("model"));
  parsed.served = &served;
  accept_hints(fields);
  accept_neutral_fields(fields);
  parsed.streams = fields.flag("stream");
  parse_stream_options(fields, parsed);
  parsed.choices = fields.integer("n", 1, 1, kMostCompletions);
  fields.require_usual("best_of", parsed.choices, "it must equal n");
  Request request = {.sampling = parse_sampling(fields, served.usual.sampling),
                     .stops = parse_stops(fields, served.usual.stops),
                     .stop_tokens = parse_stop_tokens(fields, served.model.tokenizer),
                     .ignores_eos = fields.flag("ignore_eos"),
                     .adapter = served.usual.adapter};
  request.min_tokens = fields.integer("min_tokens", 0, 0, kMostTokens);
  request.cache_salt = parse_salt(fields);
  if (!request.ignores_eos)
    std::ranges::copy(served.usual.stop_tokens, std::back_inserter(request.stop_tokens));
  return request;
}

void add_choices(ApiRequest& parsed, Request request, int64_t max_length) {
  if (std::ssize(parsed.completions) + parsed.choices > kMostCompletions)
    Fields::refuse("prompt", fmt::format("a request has at most {} completions", kMostCompletions));
  // Each choice has its own copy of these.
  if (std::ssize(request.prompt) > max_length)
    throw TooLong(
        fmt::format("the prompt has {} tokens, which is too many for the limit of {}; "
                    "shorten it, or raise max_target_length",
                    request.prompt.size(), max_length));
  if (request.min_tokens > request.max_tokens)
    Fields::refuse(
        "min_tokens",
        fmt::format("it must be at most the limit on the output, which is {}", request.max_tokens));
  if (std::ssize(request.sampling.bias) * (std::ssize(parsed.completions) + parsed.choices) >
      kMostBiases)
    Fields::refuse("logit_bias",
                   fmt::format("its entries times the completions may be at most {}", kMostBiases));
  for (int64_t choice = 0; choice < parsed.choices; ++choice) {
    parsed.completions.push_back(request);
    request.sampling.seed = random_bits(split_words(request.sampling.seed), 0);
  }
  if (!request.alternatives) return;
  int64_t scores = 0;
  for (const Request& one : parsed.completions)
    scores +=
        (std::min(one.max_tokens, max_length) + (one.scores_prompt ? std::ssize(one.prompt) : 0)) *
        (1 + *request.alternatives);
  if (scores > kMostScores)
    Fields::refuse(
        "logprobs",
        fmt::format(
            "an answer has at most {} log-probabilities; ask for fewer, or for fewer tokens",
            kMostScores));
}

}  // namespace weft
