#include "weft/job/gguf_text.h"

#include <algorithm>

#include "weft/base/log.h"
#include "weft/decode/loaded_model.h"
#include "weft/io/json.h"
#include "weft/job/ollama_template.h"
#include "weft/job/options/tokenizer.h"
#include "weft/tokenizer/bundle.h"
#include "weft/tokenizer/gguf_vocabulary.h"

namespace weft {
namespace {

constexpr const char* kOneQuestion =
    R"({"messages": [{"role": "user", "content": "a"}], "add_generation_prompt": true})";

// The sources of the templates that find_chat_template() would take, by Transformers' names.
std::map<std::string, std::string> template_sources(const ChatOptions& options,
                                                    const Tokenizer& tokenizer) {
  if (!options.text.value.empty()) return {{"default", options.text.value}};
  std::map<std::string, std::string> sources;
  if (tokenizer.type() == "huggingface") {
    const TokenizerBundle bundle = {.files = tokenizer.transformers_files()};
    if (bundle.files.contains(kChatTemplateFile))
      return {{"default", bundle.files.at(kChatTemplateFile)}};
    const Json stated = bundle.parsed(kTokenizerConfig).value("chat_template", Json());
    if (stated.is_string()) sources["default"] = stated;
    for (const auto& item : stated.items()) {
      const Json& entry = item.value();
      if (stated.is_object() && entry.is_string()) sources[item.key()] = entry;
      if (entry.contains("name") && entry.contains("template"))
        sources[entry["name"]] = entry["template"];
    }
  }
  std::erase_if(sources, [](const auto& named) { return named.second.empty(); });
  if (!options.fallback.empty()) sources.emplace("default", options.fallback);
  return sources;
}

// Nothing if there is none, or Weft cannot render it.
std::optional<ChatTemplate> usable_template(const ChatOptions& options,
                                            const Tokenizer& tokenizer) {
  try {
    std::optional<ChatTemplate> turns = find_chat_template(options, tokenizer);
    if (turns) turns->render(kOneQuestion);
    return turns;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void put_vocabulary(const GgufVocabulary& vocabulary, GgufMetadata& put) {
  put.text("model", vocabulary.is_byte_level() ? "gpt2" : "llama");
  put.text("pre", vocabulary.is_byte_level() ? vocabulary.pre_tokenizer : "default");
  put.texts("tokens", vocabulary.tokens);
  put.integers("token_type", vocabulary.kinds);
  put.flag("add_space_prefix", vocabulary.adds_space);
  put.flag("clean_spaces", false);
  if (vocabulary.composes) put.flag("normalizer.nfc", true);
  if (vocabulary.is_byte_level()) return put.texts("merges", vocabulary.merges);
  put.reals("scores", vocabulary.scores);
  const auto unknown = std::ranges::find(vocabulary.kinds, GgufVocabulary::kUnknown);
  if (unknown != vocabulary.kinds.end())
    put.count("unknown_token_id", unknown - vocabulary.kinds.begin());
}

// llama.cpp has three keys for stop tokens, and takes some arbitrary id for a missing BOS or EOS.
void put_special_tokens(const Tokenizer& tokenizer, const Strings& spellings, GgufMetadata& put) {
  Tokens stops = tokenizer.stop_tokens();
  std::erase_if(stops, [&](int32_t token) { return token >= std::ssize(spellings); });
  if (stops.empty()) fail("a GGUF file needs an EOS token, and the tokenizer names none");
  std::ranges::stable_partition(stops, [&](int32_t token) { return token == tokenizer.eos(); });
  put.count("bos_token_id", tokenizer.bos().value_or(stops[0]));
  put.integers("eos_token_ids", stops);  // Ollama's.
  const Strings keys = {"eos_token_id", "eot_token_id", "eom_token_id"};
  for (size_t i = 0; i < stops.size(); ++i) {
    if (i < keys.size()) {
      put.count(keys[i], stops[i]);
    } else {
      log_warning("llama.cpp takes three stop tokens, so it may not stop at '{}'",
                  excerpt(spellings[stops[i]]));
    }
  }
}

// Those of `weft chat`, which is greedy unless the model's files ask for sampling.
void put_sampling(const GenerationDefaults& defaults, GgufText& text) {
  const Sampling sampling = default_sampling({}, defaults, DecodingCommand::kChat);
  const auto put = [&](const std::string& key, const char* parameter, double value) {
    text.metadata.real("general.sampling." + key, value);
    text.modelfile += fmt::format("PARAMETER {} {}\n", parameter, value);
  };
  if (!sampling.suppressed.empty())
    text.metadata.integers("tokenizer.ggml.suppress_tokens", sampling.suppressed);
  put("penalty_repeat", "repeat_penalty", sampling.repetition_penalty);
  put("temp", "temperature", sampling.temperature);
  if (sampling.temperature == 0) return;
  put("top_p", "top_p", sampling.top_p);
  put("min_p", "min_p", sampling.min_p);
  const auto top_k = static_cast<int32_t>(std::min<int64_t>(sampling.top_k, INT32_MAX));
  text.metadata.integer("general.sampling.top_k", top_k);
  text.modelfile += fmt::format("PARAMETER top_k {}\n", top_k);
}

}  // namespace

GgufText gguf_text(const Config& config, const Tokenizer& tokenizer) {
  const ChatOptions chat = chat_options(config);
  const std::map<std::string, std::string> templates = template_sources(chat, tokenizer);
  const bool is_for_chat = templates.contains("default");
  const GgufVocabulary vocabulary = with_context(
      [&] { return gguf_vocabulary(tokenizer, config.integer("vocab_size"), is_for_chat); },
      "the tokenizer cannot be written as GGUF");
  for (const std::string& difference : vocabulary.differences)
    log_warning("llama.cpp will give other ids for some texts: {}", difference);

  GgufMetadata own;
  put_vocabulary(vocabulary, own);
  put_special_tokens(tokenizer, vocabulary.tokens, own);
  own.flag("add_eos_token", false);
  // llama.cpp adds BOS to a conversation as to a plain prompt. Weft leaves that to the template.
  const std::optional<ChatTemplate> turns = usable_template(chat, tokenizer);
  const std::string bos = config.flag("add_bos") ? vocabulary.tokens[*tokenizer.bos()] : "";
  const bool adds_bos = !bos.empty() && (!turns || turns->render(kOneQuestion).starts_with(bos));
  own.flag("add_bos_token", adds_bos);

  GgufText text;
  text.metadata.include("tokenizer.ggml.", own);
  put_sampling(generation_defaults(tokenizer_options(config), tokenizer), text);
  if (!is_for_chat) {
    log_info("the model has no chat template, so give it plain prompts, as llama-completion does");
    return text;
  }
  text.metadata.text("tokenizer.chat_template", templates.at("default"));
  if (templates.contains("tool_use"))
    text.metadata.text("tokenizer.chat_template.tool_use", templates.at("tool_use"));
  if (const std::optional<std::string> in_go =
          turns ? ollama_template(*turns, adds_bos ? bos : "") : std::nullopt) {
    text.modelfile += R"(TEMPLATE """)" + *in_go + "\"\"\"\n";
  } else {
    log_warning("the chat template has no simple form for Ollama; add a TEMPLATE to the Modelfile");
  }
  return text;
}

}  // namespace weft
