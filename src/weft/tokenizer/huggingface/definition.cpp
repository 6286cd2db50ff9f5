#include "weft/tokenizer/huggingface/definition.h"

#include <algorithm>
#include <set>

#include "weft/base/error.h"
#include "weft/tokenizer/huggingface/classes.h"
#include "weft/tokenizer/huggingface/stages.h"

namespace weft::huggingface {
namespace {

constexpr const char* kDeclared = "added_tokens_decoder";
constexpr const char* kExtra = "extra_special_tokens";
constexpr const char* kAdditional = "additional_special_tokens";

DeclaredTokens declared_in(const Json& settings) {
  DeclaredTokens tokens;
  if (!settings.contains(kDeclared)) return tokens;
  for (const auto& item : settings[kDeclared].items()) {
    if (const std::optional<int64_t> id = parse_integer(item.key()))
      tokens[*id] = complete_token(item.value(), false);
  }
  return tokens;
}

Json parsed_spec(const TokenizerBundle& bundle) {
  Json spec = bundle.parsed(kTokenizerJson);
  if (!spec.contains("model")) fail("it is JSON, but not a tokenizer.json: it has no model");
  Json added = Json::array();
  for (const Json& token : spec.value("added_tokens", Json::array())) {
    added.push_back(complete_token(token, false));
    added.back()["id"] = json_count(token.at("id"), "a token's id");
  }
  spec["added_tokens"] = std::move(added);
  return spec;
}

bool has_leading_token(const Json& spec) {
  const Json items = template_of(spec.value("post_processor", Json()));
  return !items.empty() && items.front().contains("SpecialToken");
}

Definition as_written(TokenizerBundle bundle) {
  Definition result = {parsed_spec(bundle), bundle.parsed(kTokenizerConfig)};
  const Json named = bundle.parsed(kSpecialTokensMap);
  for (const auto& item : named.items()) result.settings.emplace(item.key(), item.value());
  const Json& vocabulary = result.spec["model"].at("vocab");
  Json& added = result.spec["added_tokens"];
  int64_t known = vocabulary.is_array() ? std::ssize(vocabulary) : 0;
  if (vocabulary.is_object()) {
    for (const Json& id : vocabulary) known = std::max(known, json_count(id, "a token's id") + 1);
  }
  for (const Json& token : added) known = std::max(known, token["id"].get<int64_t>() + 1);
  for (auto& [id, token] : declared_in(result.settings)) {
    token["id"] = id;
    if (id >= known) added.push_back(std::move(token));
  }
  result.starts_with_bos =
      has_leading_token(result.spec) || result.settings.value("add_bos_token", Json()) == true;
  result.files = std::move(bundle.files);
  return result;
}

// Gives ids as the tokenizers library does: a token's own in the vocabulary, or else the next.
class TokenAdder {
 public:
  explicit TokenAdder(Json& spec)
      : vocabulary_(spec["model"].at("vocab")), added_(spec["added_tokens"]) {
    if (vocabulary_.is_array()) {
      for (int64_t id = 0; id < next_; ++id) pieces_[vocabulary_[id].at(0)] = id;
    }
    for (size_t place = 0; place < added_.size(); ++place) note(place);
  }

  bool has(const std::string& content) const { return places_.contains(content); }

  // One that it has takes the new flags. A new one is left out unless its id is below `limit`.
  void add(Json token, int64_t limit = kMaxTokens) {
    const std::string content = token["content"];
    if (content.empty()) return;
    if (has(content)) {
      token["id"] = added_[places_.at(content)]["id"];
      added_[places_.at(content)] = std::move(token);
      return;
    }
    token["id"] = pieces_.contains(content)       ? Json(pieces_.at(content))
                  : vocabulary_.contains(content) ? vocabulary_[content]
                                                  : Json(next_);
    if (token["id"] == next_ && next_ >= limit) return;
    added_.push_back(std::move(token));
    note(added_.size() - 1);
  }

 private:
  void note(size_t place) {
    const Json& token = added_[place];
    places_[token["content"]] = place;
    next_ = std::max(next_, json_count(token["id"], "a token's id") + 1);
  }

  const Json& vocabulary_;
  Json& added_;
  std::map<std::string, int64_t> pieces_;
  std::map<std::string, size_t> places_;
  int64_t next_ = std::ssize(vocabulary_);
};

// The steps of AutoTokenizer.from_pretrained, in its order.
class FolderReader {
 public:
  explicit FolderReader(TokenizerBundle bundle)
      : bundle_(std::move(bundle)),
        stated_(bundle_.parsed(kTokenizerConfig)),
        settings_(stated_),
        model_(bundle_.parsed(kModelConfig)),
        has_json_(!bundle_.files.contains(kTokenizerModel)),
        class_(class_of(bundle_, stated_, model_)),
        declared_(declared_in(stated_)) {}

  Definition read() && {
    if (has_json_) spec_ = parsed_spec(bundle_);
    refuse_other_files();
    if (settings_.contains(kAdditional) && settings_.value(kExtra, Json()).empty()) {
      settings_[kExtra] = settings_[kAdditional];
      settings_.erase(kAdditional);
    }
    if (!stated_.contains(kDeclared)) read_older_files();
    if (!has_json_)
      spec_ = convert_model_file(bundle_.files.at(kTokenizerModel), class_, settings_, declared_);
    if (class_.rebuilds()) class_.rebuild(spec_, settings_);
    add_tokens();
    const bool starts_with_bos = class_.starts_with_bos.value_or(
        has_json_ ? has_leading_token(spec_) : settings_.value("add_bos_token", Json()) == true);
    const bool splits = settings_.value("split_special_tokens", Json()) == true;
    Json settings = settle_files();
    return {std::move(spec_), std::move(settings), starts_with_bos, splits,
            std::move(bundle_.files)};
  }

 private:
  void refuse_other_files() const {
    if (!stated_.value("fast_tokenizer_files", Json()).empty())
      fail("fast_tokenizer_files is not supported; remove it from {}, and name the wanted file {}",
           kTokenizerConfig, kTokenizerJson);
    // A tokenizer that was saved with the option has the mended pattern in its file.
    if (stated_.value("fix_mistral_regex", Json()) == true && has_json_ &&
        model_.value("model_type", "").find("stral") != std::string::npos &&
        spec_["model"].at("vocab").size() > 100'000 &&
        dump_json(spec_.value("pre_tokenizer", Json())).find("p{Lu}") == std::string::npos)
      fail("fix_mistral_regex is not supported; save the tokenizer again with Transformers");
  }

  void read_older_files() {
    const Json named = bundle_.parsed(kSpecialTokensMap);
    for (const auto& item : named.items()) {
      Json& value = settings_[item.key()];
      if (item.key() == kExtra && value.is_array() && item.value().is_array()) {
        value.insert(value.end(), item.value().begin(), item.value().end());
      } else {
        value = item.value();
      }
    }
    std::set<std::string> special;
    for (const Json& token : special_tokens(false)) special.insert(content_of(token));
    const Json ids = bundle_.parsed(kAddedTokens);
    for (const auto& item : ids.items()) {
      declared_[json_count(item.value(), "an id in added_tokens.json")] =
          complete_token(item.key(), special.contains(item.key()));
    }
    if (!has_json_) return;
    for (const Json& token : spec_["added_tokens"]) declared_[token["id"]] = token;
  }

  // Those with the usual names, those with names of the model's own, and then the listed ones.
  std::vector<Json> special_tokens(bool is_all) const {
    const Strings usual = {"bos_token", "eos_token", "unk_token", "sep_token",
                           "pad_token", "cls_token", "mask_token"};
    std::vector<Json> tokens;
    for (const std::string& name : usual) tokens.push_back(settings_.value(name, Json()));
    const Json extra = settings_.value(kExtra, Json());
    if (is_all) {
      for (const auto& item : settings_.items()) {
        const bool is_token = item.value().is_string() || item.value().contains("content");
        if (item.key().ends_with("_token") && is_token && !contains(usual, item.key()))
          tokens.push_back(item.value());
      }
    }
    if (is_all || extra.is_array()) tokens.insert(tokens.end(), extra.begin(), extra.end());
    if (is_all && (!settings_.contains(kExtra) || extra.is_object())) {
      for (const Json& token : settings_.value(kAdditional, Json())) tokens.push_back(token);
    }
    return tokens;
  }

  void add_tokens() {
    TokenAdder adder(spec_);
    for (const auto& item : declared_) adder.add(item.second);
    // A class names tokens that a small vocabulary may lack, and that its model has no row for.
    const Json rows = model_.value("vocab_size", Json());
    for (const Json& token : special_tokens(true)) {
      const std::string content = content_of(token);
      if (adder.has(content) && !class_.resets_flags) continue;
      adder.add(complete_token(class_.resets_flags ? Json(content) : token, true),
                rows.is_number_integer() ? rows.get<int64_t>() : kMaxTokens);
    }
  }

  // Leaves the special tokens' names and the templates where any reader looks for them.
  Json settle_files() {
    NamedFiles& files = bundle_.files;
    Json settings = stated_;
    for (const auto& item : settings_.items()) {
      const std::string content = item.key().ends_with("_token") ? content_of(item.value()) : "";
      const bool is_dropped = item.value().is_null() && item.key().ends_with("_token");
      if (is_dropped) settings[item.key()] = nullptr;
      if (!content.empty() && content != content_of(stated_.value(item.key(), Json())))
        settings[item.key()] = content;
    }
    if (files.contains(kChatTemplateFile) && files.contains(kToolTemplateFile)) {
      settings["chat_template"] = {{{"name", "default"}, {"template", files[kChatTemplateFile]}},
                                   {{"name", "tool_use"}, {"template", files[kToolTemplateFile]}}};
      files.erase(kChatTemplateFile);
    }
    const Json last = bundle_.parsed(kProcessorTemplateFile).value("chat_template", Json());
    if (!files.contains(kChatTemplateFile) && settings.value("chat_template", Json()).is_null()) {
      if (last.is_string()) files[kChatTemplateFile] = last;
      if (last.is_structured()) settings["chat_template"] = last;
    }
    if (settings != stated_) files[kTokenizerConfig] = dump_json(settings, 2);
    if (!has_json_) files[kTokenizerJson] = dump_json(spec_);
    for (const char* name :
         {kTokenizerModel, kModelConfig, kProcessorTemplateFile, kToolTemplateFile})
      files.erase(name);
    return settings;
  }

  TokenizerBundle bundle_;
  Json stated_;    // tokenizer_config.json
  Json settings_;  // That, with the other files' and the class's defaults.
  Json model_;
  bool has_json_;
  const TokenizerClass& class_;
  DeclaredTokens declared_;
  Json spec_;
};

// Leaves out what is unset, and what bears only on offsets.
Json without_idle_fields(const Json& object, const Strings& idle) {
  Json kept = Json::object();
  for (const auto& item : object.items()) {
    const Json& value = item.value();
    if (!contains(idle, item.key()) && !value.is_null() && value != false && value != Json(""))
      kept[item.key()] = value;
  }
  return kept;
}

}  // namespace

Json template_of(const Json& processor) {
  if (!processor.is_object()) return Json::array();
  for (const Json& step : processor.value("processors", Json::array())) {
    if (Json found = template_of(step); !found.empty()) return found;
  }
  if (processor.contains("cls") && processor.contains("sep")) {
    const auto item = [&](const char* name) {
      return Json{{"SpecialToken", {{"id", processor[name].at(0)}}}};
    };
    return {item("cls"), Json::object(), item("sep")};
  }
  return processor.value("single", Json::array());
}

std::string content_of(const Json& token) {
  if (token.is_object()) return content_of(token.value("content", Json()));
  return token.is_string() ? token.get<std::string>() : "";
}

Json complete_token(const Json& token, bool is_special) {
  const Json given = token.is_object() ? token : Json::object();
  Json entry = {{"content", content_of(token)}, {"special", given.value("special", is_special)}};
  entry["normalized"] = given.value("normalized", entry["special"] == false);
  for (const char* flag : {"single_word", "lstrip", "rstrip"})
    entry[flag] = given.value(flag, false);
  return entry;
}

Definition Definition::of(TokenizerBundle bundle) {
  if (bundle.version == TokenizerBundle::kAsWritten) return as_written(std::move(bundle));
  return FolderReader(std::move(bundle)).read();
}

Json Definition::stages() const {
  Json all = Json::array({without_idle_fields(spec["model"], {"type", "vocab", "merges"})});
  for (const auto& [stage, field] :
       {std::pair("normalizer", "normalizers"), {"pre_tokenizer", "pretokenizers"}}) {
    const Json steps = spec.value(stage, Json());
    for (const Json* step : steps_of(steps, field, kMaxTextSteps)) {
      if (step->is_null()) continue;
      Json stated = *step;
      if (stated["type"] == "ByteLevel") stated.emplace("use_regex", true);
      if (stated["type"] == "Metaspace") stated.emplace("split", true);
      all.push_back(without_idle_fields(stated, {"trim_offsets"}));
    }
  }
  return all;
}

Json Definition::added_tokens() const {
  Json by_content = Json::object();
  for (const Json& token : spec["added_tokens"]) {
    if (!splits_special_tokens || token["special"] == false)
      by_content[content_of(token)] = without_idle_fields(token, {"content", "special"});
  }
  return by_content;
}

}  // namespace weft::huggingface
