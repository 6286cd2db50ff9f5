// A tokenizer.json as a whole: added tokens, normalizer, pre-tokenizer, model and decoder.
#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/tokenizer/characters.h"
#include "weft/tokenizer/codec.h"
#include "weft/tokenizer/generation.h"
#include "weft/tokenizer/huggingface/added_tokens.h"
#include "weft/tokenizer/huggingface/definition.h"

namespace weft {
namespace huggingface {
namespace {

std::unique_ptr<Model> read_model(const Json& spec) {
  // Early files leave the type out.
  const std::string guess = spec.contains("merges")       ? "BPE"
                            : spec.at("vocab").is_array() ? "Unigram"
                                                          : "WordPiece";
  const std::string type = spec.value("type", guess);
  if (type == "BPE") return read_bpe(spec);
  if (type != "Unigram") fail("its model is {}, and Weft reads BPE and Unigram", excerpt(type));
  return read_unigram(spec);
}

class Pipeline final : public Codec {
 public:
  explicit Pipeline(Definition definition) : files_(std::move(definition.files)) {
    const Json& spec = definition.spec;
    model_ = read_model(spec["model"]);
    normalize_ = read_normalizer(spec.value("normalizer", Json()));
    pre_tokenize_ = read_pre_tokenizer(spec.value("pre_tokenizer", Json()));
    const Json decoder = spec.value("decoder", Json());
    decode_ = read_decoder(decoder);
    for (const Json* step : steps_of(decoder, "decoders", kMaxTextSteps)) {
      if (!step->is_null()) decoders_.push_back(step->at("type"));
    }
    texts_ = std::move(model_->vocabulary);
    for (const Json& token : spec["added_tokens"]) add(token, definition.splits_special_tokens);
    type = "huggingface";
    size = std::ssize(texts_);
    const Json items = template_of(spec.value("post_processor", Json()));
    bos = find_end(definition.settings, "bos_token", items.empty() ? Json() : items.front(),
                   {"<s>", "<|begin_of_text|>", "<bos>", "<|startoftext|>", "<|endoftext|>"});
    eos = find_end(definition.settings, "eos_token", items.empty() ? Json() : items.back(),
                   {"</s>", "<|end_of_text|>", "<eos>", "<|endoftext|>"});
    prompts_start_with_bos = definition.starts_with_bos;
    if (files_.contains(kGenerationConfig))
      other_stops = stop_tokens_in(files_.at(kGenerationConfig));
  }

  Tokens encode(std::string_view text) const override {
    if (!is_utf8(text)) fail("it is not UTF-8");
    Tokens tokens;
    tokens.reserve(text.size() / 4);
    const auto add_word = [&](std::string_view word, bool) { model_->append_tokens(word, tokens); };
    const auto add_normal = [&](std::string_view part, bool is_start) {
      pre_tokenize_(part, is_start, add_word);
    };
    raw_tokens_.split(text, true, tokens, [&](std::string_view part, bool is_start) {
      normal_tokens_.split(normalize_(part), is_start, tokens, add_normal);
    });
    return tokens;
  }

  std::string decode(const Tokens& tokens) const override {
    Strings pieces;
    for (const int32_t token : tokens) pieces.push_back(texts_[token]);
    decode_(pieces);
    return join(pieces, "");
  }

  std::string token_bytes(int32_t token) const override {
    const std::string& text = texts_[token];
    if (contains(decoders_, "ByteLevel")) return from_printable(text);
    if (text.size() == 6 && text.starts_with("<0x") && contains(decoders_, "ByteFallback")) {
      for (int byte = 0; byte < 256; ++byte) {
        if (text == byte_token(byte)) return {static_cast<char>(byte)};
      }
    }
    // Decoders treat the first token of a text apart.
    Strings pieces = {"a", text};
    decode_(pieces);
    return join(pieces, "").erase(0, 1);
  }

  NamedFiles transformers_files() const override {
    NamedFiles files = files_;
    if (files.contains(kTokenizerConfig)) return files;
    Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"}};
    if (bos) config["bos_token"] = texts_[*bos];
    if (eos) config["eos_token"] = texts_[*eos];
    files[kTokenizerConfig] = dump_json(config, 2);
    return files;
  }

  Strings spellings() const override {
    Strings written = texts_;
    for (const auto& [content, id] : added_ids_) written[id] = content;  // Before the normalizer.
    return written;
  }

 private:
  void add(const Json& token, bool splits_special) {
    const int64_t id = token["id"];
    if (id < 0 || id >= kMaxTokens) fail("a token's id must be below {}", kMaxTokens);
    const bool is_normal = token["normalized"];
    const std::string content = token["content"];
    if (id >= std::ssize(texts_)) texts_.resize(id + 1);
    texts_[id] = is_normal ? normalize_(content) : content;
    added_ids_[content] = static_cast<int32_t>(id);
    if (token["special"] == true) special.push_back(static_cast<int32_t>(id));
    if (splits_special && token["special"] == true) return;
    (is_normal ? normal_tokens_ : raw_tokens_).add(texts_[id], static_cast<int32_t>(id), token);
  }

  std::optional<int32_t> id_of(const Json& token) const {
    if (token.is_object()) return id_of(token.value("content", Json()));
    if (!token.is_string()) return std::nullopt;
    const std::string text = token;
    if (added_ids_.contains(text)) return added_ids_.at(text);
    const auto found = std::ranges::find(texts_, text);
    return found == texts_.end() ? std::nullopt : std::optional<int32_t>(found - texts_.begin());
  }

  // The files beside tokenizer.json decide; then its template; then the usual names.
  std::optional<int32_t> find_end(const Json& config, const char* key, const Json& templated,
                                  const Strings& usual) const {
    if (config.contains(key)) return id_of(config[key]);
    if (templated.contains("SpecialToken")) return id_of(templated["SpecialToken"].at("id"));
    for (const std::string& name : usual) {
      if (added_ids_.contains(name)) return added_ids_.at(name);
    }
    return std::nullopt;
  }

  NamedFiles files_;
  AddedTokens raw_tokens_;
  Normalizer normalize_;
  AddedTokens normal_tokens_;
  PreTokenizer pre_tokenize_;
  std::unique_ptr<Model> model_;
  Decoder decode_;
  Strings decoders_;  // The types of its steps.
  Strings texts_;
  std::map<std::string, int32_t> added_ids_;
};

}  // namespace
}  // namespace huggingface

std::unique_ptr<Codec> read_huggingface(std::string_view contents) {
  try {
    return std::make_unique<huggingface::Pipeline>(
        huggingface::Definition::of(TokenizerBundle::from_text(contents)));
  } catch (const Json::exception& error) {
    fail("a field is missing or of the wrong type: {}", error.what());
  }
}

}  // namespace weft
