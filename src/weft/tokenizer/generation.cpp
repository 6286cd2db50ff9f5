#include "weft/tokenizer/generation.h"

#include <algorithm>
#include <limits>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/tokenizer/bundle.h"

namespace weft {
namespace {

// Fields that change what generate() gives, and that Weft lacks; each with its value of no effect.
Json lacking_fields(bool samples) {
  Json fields = parse_json(R"({
    "min_length": 0, "min_new_tokens": 0, "max_time": null, "num_beams": 1, "num_return_sequences": 1,
    "penalty_alpha": 0, "dola_layers": null, "constraints": null, "force_words_ids": null,
    "encoder_repetition_penalty": 1, "no_repeat_ngram_size": 0, "encoder_no_repeat_ngram_size": 0,
    "forced_bos_token_id": null, "forced_eos_token_id": null, "begin_suppress_tokens": [],
    "exponential_decay_length_penalty": null, "sequence_bias": [], "token_healing": false,
    "guidance_scale": 1, "watermarking_config": null, "is_assistant": false})");
  if (samples)
    fields.update({{"top_h", nullptr}, {"typical_p", 1}, {"epsilon_cutoff", 0}, {"eta_cutoff", 0}});
  return fields;
}

// Empty for no file.
Json generation_fields(const std::string& text) {
  if (text.empty()) return Json::object();
  return TokenizerBundle{.files = {{kGenerationConfig, text}}}.parsed(kGenerationConfig);
}

struct GenerationFields {
  Json given(const std::string& name) const { return all.value(name, Json()); }
  std::string cite(const std::string& name) const {
    return fmt::format("{}: {}", name, excerpt(dump_json(given(name))));
  }
  void require(bool holds, const char* name, std::string_view kind) const {
    if (!holds) fail("{} has {}, which is not {}; correct it", kGenerationConfig, cite(name), kind);
  }

  std::optional<double> number(const char* name, double least, double most) const {
    const Json value = given(name);
    if (value.is_null()) return std::nullopt;
    require(value.is_number() && value >= least && value <= most, name,
            fmt::format("a number from {} to {}", least, most));
    return value.get<double>();
  }

  std::optional<int64_t> count(const char* name, int least) const {
    const std::optional<double> value = number(name, least, std::numeric_limits<int32_t>::max());
    return value ? std::optional(static_cast<int64_t>(*value)) : std::nullopt;
  }

  int32_t token(const Json& id, const char* name) const {
    require(id.is_number_integer() && id >= 0 && id <= std::numeric_limits<int32_t>::max(), name,
            "token ids");
    return id;
  }

  Json all;
};

}  // namespace

GenerationDefaults parse_generation_file(const std::string& text) {
  constexpr double kLarge = 1e6;
  constexpr int64_t kUnsetLength = 20;  // Old versions wrote it into every config.json.
  const GenerationFields fields{generation_fields(text)};
  GenerationDefaults found = {
      .temperature = fields.number("temperature", 0, kLarge),
      .top_k = fields.count("top_k", -1),
      .top_p = fields.number("top_p", 0, 1),
      .min_p = fields.number("min_p", 0, 1),
      .repetition_penalty = fields.number("repetition_penalty", 1 / kLarge, kLarge),
      .max_new_tokens = fields.count("max_new_tokens", 1),
      .max_length = fields.count("max_length", 1)};
  if (found.top_k == -1) found.top_k = 0;  // As vLLM writes it.
  if (found.max_length == kUnsetLength) found.max_length.reset();
  if (const Json samples = fields.given("do_sample"); !samples.is_null()) {
    fields.require(samples.is_boolean(), "do_sample", "true or false");
    found.do_sample = samples.get<bool>();
  }
  for (const Json& id : fields.given("suppress_tokens"))
    found.suppress_tokens.push_back(fields.token(id, "suppress_tokens"));
  for (const Json& stop : fields.given("stop_strings")) {
    fields.require(stop.is_string() && !stop.get<std::string>().empty(), "stop_strings", "strings");
    found.stop_strings.push_back(stop);
  }

  const Json words = fields.given("bad_words_ids");
  const Json stops = fields.given("eos_token_id");
  if (std::all_of(words.begin(), words.end(),
                  [](const Json& word) { return word.is_array() && word.size() == 1; })) {
    for (const Json& word : words) {
      if (std::find(stops.begin(), stops.end(), word[0]) == stops.end())
        found.suppress_tokens.push_back(fields.token(word[0], "bad_words_ids"));
    }
  } else {
    found.unsupported.push_back(fields.cite("bad_words_ids"));
  }
  const Json lacking = lacking_fields(found.do_sample == true);
  for (const auto& item : lacking.items()) {
    if (const Json value = fields.given(item.key()); !value.is_null() && value != item.value())
      found.unsupported.push_back(fields.cite(item.key()));
  }
  return found;
}

void GenerationDefaults::require_supported() const {
  if (unsupported.empty()) return;
  fail(
      "the model's {} asks for what Weft cannot do: {}. Add use_generation_config=false to decode "
      "without that file's sampling defaults",
      kGenerationConfig, join(unsupported, ", "));
}

std::optional<int64_t> GenerationDefaults::most_new_tokens(int64_t prompt_tokens) const {
  if (max_new_tokens) return max_new_tokens;
  // Transformers refuses a longer prompt. The model's context is then the only limit.
  return max_length > prompt_tokens ? std::optional(*max_length - prompt_tokens) : std::nullopt;
}

std::string generation_file_from(const std::string& own, const Json& model) {
  const auto stated = [&](const std::string& name) {
    const Json text = model.value("text_config", Json());
    const Json value = model.value(name, Json());
    return value.is_null() && text.is_object() ? text.value(name, Json()) : value;
  };
  Strings names = {"eos_token_id"};
  if (own.empty()) {
    names.insert(names.end(), {"do_sample", "temperature", "top_k", "top_p", "min_p",
                               "repetition_penalty", "suppress_tokens", "bad_words_ids",
                               "stop_strings", "max_new_tokens", "max_length"});
    const Json lacking = lacking_fields(true);
    for (const auto& item : lacking.items()) names.push_back(item.key());
  }
  const Json before = own.empty() ? Json::object() : parse_json_or_null(own);
  if (!before.is_object()) return own;  // Its reader says what is wrong.
  Json fields = before;
  for (const std::string& name : names) {
    if (fields.value(name, Json()).is_null() && !stated(name).is_null())
      fields[name] = stated(name);
  }
  return fields == before ? own : dump_json(fields, 2) + '\n';
}

std::string generation_file_of(const Tokenizer& tokenizer) {
  if (tokenizer.type() != "huggingface") return "";
  return tokenizer.transformers_files()[kGenerationConfig];
}

Tokens stop_tokens_in(const std::string& text) {
  Tokens tokens;
  for (const Json& id : generation_fields(text).value("eos_token_id", Json())) {
    if (!id.is_number_integer()) fail("{}: eos_token_id must be token ids", kGenerationConfig);
    if (id >= 0 && id <= std::numeric_limits<int32_t>::max()) tokens.push_back(id);
  }
  return tokens;
}

std::string with_stop_tokens_in(const std::string& text, const Tokens& tokens) {
  Tokens all = stop_tokens_in(text);
  const size_t before = all.size();
  for (const int32_t token : tokens) {
    if (std::ranges::count(all, token) == 0) all.push_back(token);
  }
  if (all.size() == before) return text;
  Json fields = generation_fields(text);
  fields["eos_token_id"] = all.size() == 1 ? Json(all[0]) : Json(all);
  fields.erase("_from_model_config");  // Older versions would let config.json overrule the file.
  return dump_json(fields, 2) + '\n';
}

}  // namespace weft
