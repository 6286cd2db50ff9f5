#include "weft/tokenizer/huggingface/definition.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "weft/base/error.h"
#include "weft/io/digest.h"
#include "weft/tokenizer/codec.h"
#include "weft/tokenizer/sentencepiece/model_facts.h"
#include "weft/tokenizer/token_table.h"

namespace weft::huggingface {
namespace {

using Piece = ModelFacts::Piece;

// Every cut of a token into two others is a merge. `ranked` has the first to merge first.
Json bpe_of(const std::vector<Piece>& pieces, const std::vector<Piece>& ranked) {
  Json model = {{"type", "BPE"}, {"vocab", Json::object()}, {"merges", Json::array()}};
  for (size_t id = 0; id < pieces.size(); ++id) model["vocab"][pieces[id].text] = id;
  TokenTable known;
  for (const Piece& piece : ranked) known.set(piece.text, 0);
  for (const Piece& piece : ranked) {
    const std::string_view text = piece.text;
    for (size_t cut = 1; cut < text.size(); ++cut) {
      if (known.find(text.substr(0, cut)) == 0 && known.find(text.substr(cut)) == 0)
        model["merges"].push_back(Json::array({text.substr(0, cut), text.substr(cut)}));
    }
  }
  return model;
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
    std::vector<Piece> ranked = pieces;
    std::erase_if(ranked, [](const Piece& piece) { return piece.kind != ModelFacts::kNormal; });
    std::ranges::stable_sort(ranked, std::greater(), &Piece::score);
    model = bpe_of(pieces, ranked);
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
  if (std::ranges::count(pieces, ModelFacts::kUnknown, &Piece::kind) == 0)
    fail("its {} has no piece for unknown text", kTokenizerModel);
  Json& special = settings["additional_special_tokens"] = Json::array();
  for (const Piece& piece : pieces) {
    const bool is_control = piece.kind == ModelFacts::kControl;
    if (is_control || (piece.kind == ModelFacts::kUserDefined && wanted.rebuilds()))
      special.push_back({{"content", piece.text}, {"normalized", false}, {"special", is_control}});
  }
  if (wanted.rebuilds()) return {{"model", bpe_of(pieces, pieces)}};

  if (checked->bos) settings.emplace("bos_token", pieces.at(*checked->bos).text);
  if (checked->eos) settings.emplace("eos_token", pieces.at(*checked->eos).text);
  settings.emplace("unk_token",
                   std::ranges::find(pieces, ModelFacts::kUnknown, &Piece::kind)->text);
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
  for (int64_t id = ordinary; id <= last; ++id) {
    declared.try_emplace(id, Json{{"content", fmt::format("<|reserved_token_{}|>", id)},
                                  {"special", true},
                                  {"normalized", false},
                                  {"single_word", false},
                                  {"lstrip", false},
                                  {"rstrip", false}});
  }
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
