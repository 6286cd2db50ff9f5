#include "weft/serve/api_request.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <random>

#include "weft/base/random.h"
#include "weft/serve/fields.h"

namespace weft {
namespace {

constexpr int64_t kMostCompletions = 128;
constexpr int64_t kMostBiases = 200'000;
constexpr int64_t kMostAlternatives = 20;
constexpr int64_t kMostScores = 1'000'000;
constexpr int64_t kMostPromptIds = 1'000'000;
constexpr int64_t kMostTokens = std::numeric_limits<int32_t>::max();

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
  const int64_t seed = fields.integer("seed", kNoSeed, -kLargest - 1, kLargest);
  sampling.seed = seed == kNoSeed ? std::random_device()() : seed;
  sampling.presence_penalty = fields.real("presence_penalty", 0, -2, 2);
  sampling.frequency_penalty = fields.real("frequency_penalty", 0, -2, 2);
  sampling.repetition_penalty =
      fields.real("repetition_penalty", sampling.repetition_penalty, 0.01, 100);
  sampling.bias = parse_bias(fields);
  return sampling;
}

bool is_token_list(const Json& given, const Tokenizer& tokenizer) {
  return given.is_array() && std::all_of(given.begin(), given.end(), [&](const Json& id) {
           return id.is_number_unsigned() &&
                  id.get<uint64_t>() < static_cast<uint64_t>(tokenizer.size());
         });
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

bool parse_stream_options(Fields& fields) {
  const Json& options = fields.value("stream_options");
  for (const auto& item : options.items()) {
    const bool is_known = item.key() == "include_usage" || item.key() == "include_obfuscation";
    const Json& value = item.value();
    if (!options.is_object() || !(value.is_null() || value == false || (is_known && value == true)))
      Fields::refuse("stream_options", R"(it must be like {"include_usage": true})");
  }
  return options.contains("include_usage") && options["include_usage"] == true;
}

// Clients send their defaults for features of OpenAI's, vLLM's and llama.cpp's that Weft lacks.
void accept_neutral_fields(Fields& fields) {
  for (const char* of_no_effect :
       {"user", "metadata", "safety_identifier", "request_id", "service_tier", "prompt_cache_key",
        "prompt_cache_retention", "prompt_cache_options", "cache_prompt"})
    fields.value(of_no_effect);
  static const Json kNeutral = parse_json(R"({
    "response_format": {"type": "text"}, "modalities": ["text"], "verbosity": "medium",
    "store": false, "priority": 0, "min_tokens": 0, "length_penalty": 1, "use_beam_search": false,
    "early_stopping": false, "no_repeat_ngram_size": 0, "bad_words": [], "logits_processors": [],
    "include_stop_str_in_output": false, "skip_special_tokens": false, "include_reasoning": true,
    "spaces_between_special_tokens": false, "continue_final_message": false, "documents": [],
    "return_token_ids": false, "return_tokens_as_token_ids": false, "typical_p": 1, "top_a": 0,
    "tfs_z": 1, "mirostat": 0, "repeat_penalty": 1, "n_probs": 0})");
  for (const auto& [name, usual] : kNeutral.items())
    fields.require_usual(name, usual,
                         "only " + dump_json(usual) + " is supported; send that, or leave it out");
}

// Reads the fields that both routes take, and gives what the completions have in common.
Request parse_common(Fields& fields, const ServedModel& served, ApiRequest& parsed) {
  if (const Json& model = fields.value("model"); !model.is_null() && model != served.name) {
    throw ApiError(404,
                   fmt::format("there is no model {}; this server has \"{}\"",
                               excerpt(dump_json(model)), served.name),
                   "model", "model_not_found");
  }
  accept_neutral_fields(fields);
  parsed.streams = fields.flag("stream");
  parsed.streams_usage = parse_stream_options(fields);
  parsed.choices = fields.integer("n", 1, 1, kMostCompletions);
  fields.require_usual("best_of", parsed.choices, "it must equal n");
  Request request = {.sampling = parse_sampling(fields, served.usual.sampling),
                     .stops = parse_stops(fields, served.usual.stops),
                     .stop_tokens = parse_stop_tokens(fields, served.model.tokenizer),
                     .ignores_eos = fields.flag("ignore_eos")};
  if (!request.ignores_eos)
    std::ranges::copy(served.usual.stop_tokens, std::back_inserter(request.stop_tokens));
  return request;
}

// Adds the completions of one prompt.
void add_choices(ApiRequest& parsed, Request request, int64_t max_length) {
  if (std::ssize(parsed.completions) + parsed.choices > kMostCompletions)
    Fields::refuse("prompt", fmt::format("a request has at most {} completions", kMostCompletions));
  // Each choice has its own copy of these.
  if (std::ssize(request.prompt) > max_length)
    throw TooLong(
        fmt::format("the prompt has {} tokens, which is too many for the limit of {}; "
                    "shorten it, or raise max_target_length",
                    request.prompt.size(), max_length));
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

Tokens parse_prompt(const Json& given, const ServedModel& served) {
  if (given.is_string()) {
    const auto& text = given.get_ref<const std::string&>();
    const auto encode = [&](std::string_view part) { return served.model.encode_prompt(part); };
    served.require_short_enough(text, encode);
    return encode(text);
  }
  if (!is_token_list(given, served.model.tokenizer)) {
    Fields::refuse(
        "prompt",
        fmt::format("it must be a string, a list of token ids below {}, or a list of either",
                    served.model.tokenizer.size()));
  }
  return given.get<Tokens>();
}

// The server fetches nothing, and reads no file, for a client.
std::string image_of_part(const OrderedJson& part, const ServedModel& served) {
  if (!served.model.markers)
    fail(
        "only content of the type text is supported; images need a server with "
        "use_multimodal=true");
  const OrderedJson* url = &part;
  for (const char* key : {"image_url", "url"}) {
    if (url->contains(key)) url = &url->at(key);
  }
  if (!url->is_string() || !is_data_url(url->get_ref<const std::string&>()))
    fail("an image_url must be a data URL, like data:image/png;base64,...");
  return read_image(url->get_ref<const std::string&>());
}

// Null if the model is to call none.
OrderedJson parse_tools(Fields& fields) {
  constexpr std::string_view kNeeds = "needs constrained decoding, which is not supported";
  fields.require_usual("functions", Json::array(), "send each as one of tools instead");
  const Json& choice = fields.value("tool_choice");
  if (!choice.is_null() && choice != "auto" && choice != "none")
    Fields::refuse("tool_choice",
                   fmt::format(R"(a required or named choice {}; send "auto" or "none")", kNeeds));
  if (fields.value("function_call") != "none")
    fields.require_usual("function_call", "auto", "send tools and tool_choice instead");

  const Json& tools = fields.value("tools");
  if (!tools.is_null() && !tools.is_array()) Fields::refuse("tools", "it must be a list");
  for (const Json& tool : tools) {
    if (!tool.contains("function") || !tool["function"].contains("name") ||
        !tool["function"]["name"].is_string() || tool.value("type", Json("function")) != "function")
      Fields::refuse("tools",
                     R"(each must be like {"type": "function", "function": {"name": ...}})");
    if (choice != "none" && tool["function"].value("strict", Json()) == true)
      Fields::refuse("tools", fmt::format(R"("strict": true {}; leave it out, and check each )"
                                          "call's arguments yourself",
                                          kNeeds));
  }
  return choice == "none" || tools.empty() ? OrderedJson() : fields.take_ordered("tools");
}

Conversation parse_conversation(Fields& fields, const ServedModel& served, Strings& images) {
  ConversationSource source = {.messages = fields.take_ordered("messages"),
                               .tools = parse_tools(fields),
                               .variables = fields.take_ordered("chat_template_kwargs")};
  if (!source.variables.is_null() && !source.variables.is_object())
    Fields::refuse("chat_template_kwargs", "it must be an object");
  if (!source.messages.is_array() || source.messages.empty())
    Fields::refuse("messages", "it must be a list of at least one message");
  if (OrderedJson effort = fields.take_ordered("reasoning_effort"); !effort.is_null())
    source.variables["reasoning_effort"] = std::move(effort);
  const auto take_image = [&](const OrderedJson& part) {
    images.push_back(image_of_part(part, served));
    return served.model.markers.value().mark();
  };
  try {
    return Conversation::from(
        source, {.image = take_image, .separator = "\n", .takes_empty_answers = true});
  } catch (const Error& error) {
    Fields::refuse("messages", error.what());
  }
}

}  // namespace

ApiRequest parse_completion(std::string_view body, const ServedModel& served) {
  constexpr int64_t kUsualTokens = 16;
  Fields fields(body, kMostPromptIds);
  ApiRequest parsed;
  Request request = parse_common(fields, served, parsed);
  const int64_t most = fields.integer("max_tokens", -1, 0, kMostTokens);
  if (const Json& logprobs = fields.value("logprobs"); !logprobs.is_null() && logprobs != false)
    request.alternatives = fields.integer("logprobs", 0, 0, kMostAlternatives);
  const bool echoes = fields.flag("echo");
  request.scores_prompt = echoes && request.alternatives;
  fields.require_usual("add_special_tokens", true, "to leave out BOS, send token ids");
  fields.require_usual("suffix", "", "inserting text is not supported");
  const Json& given = fields.value("prompt");
  fields.require_all_known();

  const bool is_list = given.is_array() && !given.empty() && !given[0].is_number();
  for (size_t i = 0; i < (is_list ? given.size() : 1); ++i) {
    const Json& prompt = is_list ? given[i] : given;
    request.prompt = parse_prompt(prompt, served);
    request.max_tokens =
        most >= 0 ? most
                  : served.model.default_max_tokens(std::ssize(request.prompt), kUsualTokens);
    add_choices(parsed, request, served.max_length);
    if (echoes)
      parsed.echoes.push_back(prompt.is_string() ? prompt.get<std::string>()
                                                 : served.model.tokenizer.decode(request.prompt));
  }
  return parsed;
}

ApiRequest parse_chat_completion(std::string_view body, const ServedModel& served) {
  Fields fields(body);
  ApiRequest parsed;
  Request request = parse_common(fields, served, parsed);
  const int64_t most = fields.integer(
      "max_completion_tokens", fields.integer("max_tokens", 0, 1, kMostTokens), 1, kMostTokens);
  const int64_t alternatives = fields.integer("top_logprobs", 0, 0, kMostAlternatives);
  if (fields.flag("logprobs")) request.alternatives = alternatives;
  if (alternatives > 0 && !request.alternatives)
    Fields::refuse("top_logprobs", "it needs logprobs to be true");
  fields.require_usual("echo", false, "only /v1/completions repeats its prompt");
  fields.require_usual("add_special_tokens", false, "the chat template writes those itself");
  parsed.allows_parallel_calls = fields.flag("parallel_tool_calls", true);
  const bool adds_generation_prompt = fields.flag("add_generation_prompt", true);
  Strings images;
  Conversation conversation = parse_conversation(fields, served, images);
  fields.require_all_known();

  if (!served.chat) throw ApiError(400, served.chat_obstacle);
  const OrderedJson tools = conversation.variables.value("tools", OrderedJson());
  std::string rendered = served.chat->render(std::move(conversation), adds_generation_prompt);
  served.require_short_enough(
      rendered, [&](std::string_view part) { return served.chat->chat_template().encode(part); });
  {
    // A small file can be a large picture, so requests decode theirs one at a time.
    static std::mutex decoding;
    const auto lock = images.empty() ? std::unique_lock<std::mutex>() : std::unique_lock(decoding);
    parsed.splitter = served.chat->ask(request, std::move(rendered), images);
  }
  if (!tools.empty()) parsed.splitter->expect_calls_to(tools);
  const int64_t prompt_tokens = std::ssize(request.prompt);
  int64_t room = std::max<int64_t>(1, served.max_length - prompt_tokens);
  if (request.alternatives)
    room = std::min(room, kMostScores / parsed.choices / (1 + alternatives));
  request.max_tokens = most > 0 ? most : served.model.default_max_tokens(prompt_tokens, room);
  add_choices(parsed, request, served.max_length);
  return parsed;
}

}  // namespace weft
