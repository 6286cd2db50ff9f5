#include "weft/tokenizer/huggingface/definition.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "weft/base/error.h"
#include "weft/io/digest.h"
#include "weft/tokenizer/codec.h"
#include "weft/tokenizer/huggingface/export.h"
#include "weft/tokenizer/sentencepiece/model_facts.h"

namespace weft::huggingface {
namespace {

using Piece = ModelFacts::Piece;

// The normal pieces merge by their scores, or else all merge in the order of their ids.
Json bpe_of(const std::vector<Piece>& pieces, bool uses_scores) {
  Strings tokens;
  std::vector<ScoredToken> mergeable;
  for (const Piece& piece : pieces) {
    tokens.push_back(piece.text);
    if (!uses_scores || piece.kind == ModelFacts::kNormal)
      mergeable.push_back({piece.text, uses_scores ? piece.score : 0});
  }
  return bpe_model(tokens, mergeable, false);
}

// A declared token takes the place of the piece with its id, unless another piece spells it.
void rename_pieces(std::vector<Piece>& pieces, const DeclaredTokens& declared) {
  std::set<std::string> kept;
  for (int64_t id = 0; id < std::ssize(pieces); ++id) {
    if (!declared.contains(id)) kept.insert(pieces[id].text);
  }
  for (const auto& [id, token] : declared) {
    const std::string name = token["content"];
    if (id >= 0 && id < std::ssize(pieces) && !kept.contains(name)) pieces[id].text = name;
  }
}

Json own_model(const ModelFacts& facts, const std::vector<Piece>& pieces, bool has_whole_pieces) {
  const auto unknown = std::ranges::find(pieces, ModelFacts::kUnknown, &Piece::kind);
  Json model = {{"type", "Unigram"}, {"unk_id", unknown - pieces.begin()}};
  if (facts.is_unigram()) {
    for (const Piece& piece : pieces)
      model["vocab"].push_back(Json::array({piece.text, piece.score}));
  } else {
    model = bpe_of(pieces, true);
    model.update(
        {{"unk_token", unknown->text}, {"fuse_unk", true}, {"ignore_merges", has_whole_pieces}});
  }
  model["byte_fallback"] = facts.falls_back_to_bytes;
  return model;
}

// Matches the user-defined pieces, the longest first. Empty if there are none.
std::string pattern_of_whole_pieces(const std::vector<Piece>& pieces) {
  Strings texts;
  for (const Piece& piece : pieces) {
    if (piece.kind == ModelFacts::kUserDefined) texts.push_back(piece.text);
  }
  std::ranges::stable_sort(texts, std::greater(), &std::string::size);
  std::string pattern;
  for (const std::string& text : texts) {
    if (!pattern.empty()) pattern += '|';
    for (const char byte : text) {
      if (std::ispunct(static_cast<unsigned char>(byte)) != 0) pattern += '\\';
      pattern += byte;
    }
  }
  return pattern;
}

// With no class to say otherwise, the model's own settings make the stages.
Json own_pipeline(const ModelFacts& facts, const std::vector<Piece>& pieces, bool is_legacy) {
  Json normalizers = Json::array();
  if (!facts.character_map.empty())
    normalizers.push_back(
        {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(facts.character_map)}});
  if (facts.removes_extra_spaces) {
    normalizers.push_back(replace_stage("Regex", R"(\A +| +\z)", ""));
    normalizers.push_back(replace_stage("Regex", " {2,}", " "));
  }
  if (facts.marks_spaces) normalizers.push_back(replace_stage("String", " ", "▁"));
  Json splitters = Json::array();
  if (facts.adds_first_space) {
    if (is_legacy) normalizers.push_back(replace_stage("Regex", R"(\A▁)", "▁▁"));
    splitters.push_back(metaspace_stage(is_legacy ? "always" : "first", false));
  }
  const std::string whole = pattern_of_whole_pieces(pieces);
  if (!whole.empty()) splitters.push_back(split_stage(whole));
  return {
      {"normalizer", sequence_stage("normalizers", normalizers)},
      {"pre_tokenizer", splitters.empty() ? Json() : sequence_stage("pretokenizers", splitters)},
      {"model", own_model(facts, pieces, !whole.empty())},
      {"decoder", sentencepiece_decoder(facts.adds_first_space)}};
}

Json from_sentencepiece(std::string_view contents, const TokenizerClass& wanted, Json& settings,
                        DeclaredTokens& declared) {
  const std::unique_ptr<Codec> checked = read_sentencepiece(contents);
  const ModelFacts facts{std::string(contents)};
  std::vector<Piece> pieces = facts.pieces;
  const auto unknown = std::ranges::find(pieces, ModelFacts::kUnknown, &Piece::kind);
  if (unknown == pieces.end()) fail("its {} has no piece for unknown text", kTokenizerModel);
  Json& special = settings["additional_special_tokens"] = Json::array();
  for (const Piece& piece : pieces) {
    const bool is_control = piece.kind == ModelFacts::kControl;
    if (is_control || (piece.kind == ModelFacts::kUserDefined && wanted.rebuilds()))
      special.push_back({{"content", piece.text}, {"normalized", false}, {"special", is_control}});
  }
  if (wanted.rebuilds()) return {{"model", bpe_of(pieces, false)}};

  if (checked->bos) settings.emplace("bos_token", pieces.at(*checked->bos).text);
  if (checked->eos) settings.emplace("eos_token", pieces.at(*checked->eos).text);
  settings.emplace("unk_token", unknown->text);
  if (!facts.is_unigram()) rename_pieces(pieces, declared);
  if (facts.adds_first_space) {
    for (auto& item : declared) item.second["normalized"] = false;
  }
  return own_pipeline(facts, pieces, settings.value("legacy", Json(true)) == true);
}

// The special tokens are the declared ones and not Llama 3's. Placeholders keep their ids apart.
Json from_tiktoken(std::string_view contents, DeclaredTokens& declared) {
  constexpr int64_t kMostSpecialTokens = 1 << 16;
  Json spec = parse_json(read_tiktoken(contents)->transformers_files().at(kTokenizerJson));
  spec.erase("post_processor");
  const auto ordinary = std::ssize(spec["model"]["vocab"]);
  const int64_t last = declared.empty() ? 0 : declared.rbegin()->first;
  if (last >= ordinary + kMostSpecialTokens)
    fail("the added token {} lies over {} past the vocabulary", last, kMostSpecialTokens);
  for (int64_t id = ordinary; id <= last; ++id)
    declared.try_emplace(id, complete_token(fmt::format("<|reserved_token_{}|>", id), true));
  return spec;
}

}  // namespace

Json convert_model_file(std::string_view contents, const TokenizerClass& wanted, Json& settings,
                        DeclaredTokens& declared) {
  const bool is_tiktoken = looks_like_tiktoken(contents);
  if (wanted.rebuilds() && (is_tiktoken || wanted.model != "BPE")) {
    fail(
        "the tokenizer_class {} is not supported without a {}; save the tokenizer again with "
        "Transformers, or set tokenizer_path to the .model file itself",
        wanted.name, kTokenizerJson);
  }
  Json spec = is_tiktoken ? from_tiktoken(contents, declared)
                          : from_sentencepiece(contents, wanted, settings, declared);
  spec.update({{"version", "1.0"}, {"added_tokens", Json::array()}});
  return spec;
}

}  // namespace weft::huggingface
