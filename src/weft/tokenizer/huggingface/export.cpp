#include "weft/tokenizer/huggingface/export.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/tokenizer/huggingface/classes.h"
#include "weft/tokenizer/huggingface/definition.h"
#include "weft/tokenizer/token_table.h"

namespace weft {
namespace {

Json leading(const std::string& token, int32_t id) {
  const auto item = [](const char* kind, const std::string& name) {
    return Json{{kind, {{"id", name}, {"type_id", 0}}}};
  };
  const Json start = item("SpecialToken", token);
  Json processor = {{"type", "TemplateProcessing"},
                    {"single", {start, item("Sequence", "A")}},
                    {"pair", {start, item("Sequence", "A"), start, item("Sequence", "B")}}};
  processor["special_tokens"][token] = {
      {"id", token}, {"ids", Json::array({id})}, {"tokens", Json::array({token})}};
  return processor;
}

// Nothing if Transformers would use a class that Weft does not know.
std::optional<huggingface::Definition> read_back(NamedFiles files, const std::string& model_type,
                                                 int64_t size) {
  Json model = {{"model_type", model_type}, {"vocab_size", size}};
  if (huggingface::overrules_tokenizer_class(model_type)) {
    // Unlike Weft, it overrules the class of every kind of vocabulary.
    Json settings = parse_json(files.at(kTokenizerConfig));
    for (const char* field : {"tokenizer_class", "auto_map"}) settings.erase(field);
    files[kTokenizerConfig] = dump_json(settings);
  }
  files[kModelConfig] = dump_json(model);
  try {
    return huggingface::Definition::of({TokenizerBundle::kAsTransformers5, std::move(files)});
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Puts everything into tokenizer.json, under the class that builds nothing itself.
void spell_out(huggingface::Definition own, const Tokenizer& tokenizer, NamedFiles& files) {
  Json settings = parse_json(files.at(kTokenizerConfig));
  for (const auto& item : own.settings.items()) {
    if (item.key().ends_with("_token")) settings[item.key()] = item.value();
  }
  for (const char* field : {"added_tokens_decoder", "auto_map", "legacy", "add_prefix_space",
                            "add_bos_token", "add_eos_token", "fast_tokenizer_files"})
    settings.erase(field);
  settings["tokenizer_class"] = "PreTrainedTokenizerFast";
  settings["split_special_tokens"] = own.splits_special_tokens;
  const std::string bos = huggingface::content_of(settings.value("bos_token", Json()));
  if (!own.starts_with_bos) own.spec["post_processor"] = nullptr;
  if (tokenizer.prompts_start_with_bos() && !bos.empty())
    own.spec["post_processor"] = leading(bos, *tokenizer.bos());
  std::ranges::stable_sort(own.spec["added_tokens"].get_ref<Json::array_t&>(), {},
                           [](const Json& token) { return token["id"].get<int64_t>(); });
  files[kTokenizerJson] = dump_json(own.spec);
  files[kTokenizerConfig] = dump_json(settings, 2);
  for (const char* name : {kSpecialTokensMap, kAddedTokens}) files.erase(name);
}

}  // namespace

std::optional<NamedFiles> files_for_auto_tokenizer(const Tokenizer& tokenizer,
                                                   const std::string& model_type) {
  NamedFiles files = tokenizer.transformers_files();
  const bool is_converted = tokenizer.type() != "huggingface";
  const bool is_overruled = huggingface::overrules_tokenizer_class(model_type);
  if (is_converted && !is_overruled) return files;
  huggingface::Definition own = huggingface::Definition::of(
      is_converted ? TokenizerBundle{.files = files}
                   : TokenizerBundle::from_text(tokenizer.file_contents()));
  const std::optional<huggingface::Definition> theirs =
      read_back(files, model_type, tokenizer.size());
  const bool has_same_stages = theirs && theirs->stages() == own.stages();
  if (is_overruled && !has_same_stages) return std::nullopt;
  if (!has_same_stages || theirs->added_tokens() != own.added_tokens() ||
      theirs->starts_with_bos != own.starts_with_bos)
    spell_out(std::move(own), tokenizer, files);
  return files;
}

Json bpe_model(const Strings& tokens, const std::vector<ScoredToken>& mergeable,
               bool merges_from_left) {
  Json model = {{"type", "BPE"}, {"vocab", Json::object()}, {"merges", Json::array()}};
  for (size_t id = 0; id < tokens.size(); ++id) model["vocab"][tokens[id]] = id;
  TokenTable known;
  for (const ScoredToken& token : mergeable) known.set(token.text, 0);
  std::vector<std::pair<const ScoredToken*, size_t>> cuts;
  for (const ScoredToken& token : mergeable) {
    const std::string_view text = token.text;
    for (size_t at = 1; at < text.size(); ++at) {
      if (known.find(text.substr(0, at)) == 0 && known.find(text.substr(at)) == 0)
        cuts.emplace_back(&token, at);
    }
  }
  std::ranges::stable_sort(cuts, std::greater(), [&](const auto& cut) {
    return std::pair(cut.first->score, merges_from_left ? cut.second : 0);
  });
  for (const auto& [token, at] : cuts)
    model["merges"].push_back(Json::array({token->text.substr(0, at), token->text.substr(at)}));
  return model;
}

NamedFiles ExportedTokenizer::files(std::optional<int32_t> bos, std::optional<int32_t> eos) const {
  Json entries = Json::array();
  for (const Tokens* ids : {&special, &added}) {
    for (const int32_t id : *ids) {
      entries.push_back(huggingface::complete_token(tokens[id], ids == &special));
      entries.back().update({{"id", id}, {"normalized", false}});
    }
  }
  const Json tokenizer = {{"version", "1.0"},
                          {"added_tokens", entries},
                          {"normalizer", normalizer},
                          {"pre_tokenizer", pre_tokenizer},
                          {"post_processor", bos ? leading(tokens[*bos], *bos) : Json()},
                          {"decoder", decoder},
                          {"model", model}};
  Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                 {"clean_up_tokenization_spaces", false},
                 {"model_input_names", Json::array({"input_ids", "attention_mask"})}};
  if (bos) config["bos_token"] = tokens[*bos];
  if (eos) config["eos_token"] = tokens[*eos];
  return {{kTokenizerJson, dump_json(tokenizer)}, {kTokenizerConfig, dump_json(config, 2)}};
}

}  // namespace weft
