#include "weft/tokenizer/huggingface/export.h"

#include <algorithm>

#include "weft/tokenizer/files.h"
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

}  // namespace

Json bpe_model(const Strings& tokens, std::vector<ScoredToken> mergeable) {
  Json model = {{"type", "BPE"}, {"vocab", Json::object()}, {"merges", Json::array()}};
  for (size_t id = 0; id < tokens.size(); ++id) model["vocab"][tokens[id]] = id;
  TokenTable known;
  for (const ScoredToken& token : mergeable) known.set(token.text, 0);
  std::ranges::stable_sort(mergeable, std::greater(), &ScoredToken::score);
  // Tokens of equal score, such as runs of spaces, merge from the left: so the longer start first.
  for (auto first = mergeable.begin(), last = first; first != mergeable.end(); first = last) {
    std::vector<std::pair<std::string_view, std::string_view>> cuts;
    for (; last != mergeable.end() && last->score == first->score; ++last) {
      const std::string_view text = last->text;
      for (size_t cut = 1; cut < text.size(); ++cut) {
        if (known.find(text.substr(0, cut)) == 0 && known.find(text.substr(cut)) == 0)
          cuts.emplace_back(text.substr(0, cut), text.substr(cut));
      }
    }
    std::ranges::stable_sort(cuts, std::greater(),
                             [](const auto& cut) { return cut.first.size(); });
    for (const auto& [left, right] : cuts) model["merges"].push_back(Json::array({left, right}));
  }
  return model;
}

NamedFiles ExportedTokenizer::files(std::optional<int32_t> bos, std::optional<int32_t> eos) const {
  Json entries = Json::array();
  for (const Tokens* ids : {&special, &added}) {
    for (const int32_t id : *ids) {
      entries.push_back({{"id", id},
                         {"content", tokens[id]},
                         {"single_word", false},
                         {"lstrip", false},
                         {"rstrip", false},
                         {"normalized", false},
                         {"special", ids == &special}});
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
