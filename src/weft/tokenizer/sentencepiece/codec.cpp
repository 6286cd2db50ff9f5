#include <sentencepiece_processor.h>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/io/digest.h"
#include "weft/tokenizer/codec.h"
#include "weft/tokenizer/huggingface/classes.h"
#include "weft/tokenizer/huggingface/export.h"
#include "weft/tokenizer/sentencepiece/fast_bpe.h"

namespace weft {
namespace {

Json normalizer_of(const ModelFacts& facts) {
  Json steps = Json::array();
  if (!facts.character_map.empty())
    steps.push_back(
        {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(facts.character_map)}});
  if (facts.removes_extra_spaces) {
    steps.push_back(huggingface::replace_stage("Regex", " {2,}", " "));
    steps.push_back(huggingface::replace_stage("Regex", R"(\A | \z)", ""));
  }
  if (facts.adds_first_space) steps.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
  steps.push_back(huggingface::replace_stage("String", " ", "▁"));
  return {{"type", "Sequence"}, {"normalizers", steps}};
}

class SentencePiece final : public Codec {
 public:
  explicit SentencePiece(std::string_view contents) {
    if (contents.empty() || !processor_.LoadFromSerializedProto(std::string(contents)).ok())
      fail("it is not a SentencePiece model, a tiktoken file or a tokenizer.json in UTF-8");
    type = "sentencepiece";
    size = processor_.GetPieceSize();
    if (processor_.bos_id() >= 0) bos = processor_.bos_id();
    if (processor_.eos_id() >= 0) eos = processor_.eos_id();
    for (int32_t id = 0; id < size; ++id) {
      if (processor_.IsControl(id) || processor_.IsUnknown(id)) special.push_back(id);
    }
    fast_ = FastBpe::for_model(ModelFacts(processor_.serialized_model_proto()));
  }

  Tokens encode(std::string_view text) const override {
    if (fast_ && is_utf8(text)) return fast_->encode(text);
    Tokens tokens;
    const auto status = processor_.Encode({text.data(), text.size()}, &tokens);
    if (!status.ok()) fail("{}", status.ToString());
    return tokens;
  }

  std::string decode(const Tokens& tokens) const override {
    std::string text;
    const auto status = processor_.Decode(tokens, &text);
    if (!status.ok()) fail("these tokens cannot be decoded: {}", status.ToString());
    return text;
  }

  std::string token_bytes(int32_t token) const override {
    const std::string& piece = processor_.IdToPiece(token);
    if (processor_.IsByte(token))
      return {static_cast<char>(std::stoi(piece.substr(3), nullptr, 16))};
    if (processor_.IsControl(token) || processor_.IsUnknown(token)) return decode({token});
    return replace_all(piece, "▁", " ");
  }

  NamedFiles transformers_files() const override {
    const ModelFacts facts(processor_.serialized_model_proto());
    if (!(facts.is_bpe() || facts.is_unigram()) || facts.has_spaces_as_suffix)
      fail("only BPE and Unigram models with the space before a word have a tokenizer.json form");
    ExportedTokenizer exported = {
        .normalizer = normalizer_of(facts),
        .decoder = huggingface::sentencepiece_decoder(facts.adds_first_space),
        .tokens = spellings()};
    std::vector<ScoredToken> mergeable;
    Json scored = Json::array();
    for (int id = 0; id < size; ++id) {
      const std::string& piece = processor_.IdToPiece(id);
      const int kind = facts.pieces.at(id).kind;
      scored.push_back(Json::array({piece, processor_.GetScore(id)}));
      if (kind == ModelFacts::kNormal) mergeable.push_back({piece, processor_.GetScore(id)});
      if (kind == ModelFacts::kUnknown || kind == ModelFacts::kControl)
        exported.special.push_back(id);
      if (kind == ModelFacts::kUserDefined) exported.added.push_back(id);
    }
    if (facts.is_bpe()) {
      exported.model = bpe_model(exported.tokens, mergeable);
      exported.model["unk_token"] = processor_.IdToPiece(processor_.unk_id());
      exported.model["fuse_unk"] = true;
    } else {
      exported.model = {{"type", "Unigram"}, {"unk_id", processor_.unk_id()}, {"vocab", scored}};
    }
    exported.model["byte_fallback"] = facts.falls_back_to_bytes;
    return exported.files(bos, eos);
  }

  Strings spellings() const override {
    Strings pieces;
    for (int id = 0; id < size; ++id) pieces.push_back(processor_.IdToPiece(id));
    return pieces;
  }

 private:
  sentencepiece::SentencePieceProcessor processor_;
  std::unique_ptr<FastBpe> fast_;
};

}  // namespace

std::unique_ptr<Codec> read_sentencepiece(std::string_view contents) {
  return std::make_unique<SentencePiece>(contents);
}

}  // namespace weft
