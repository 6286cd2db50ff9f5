#pragma once

#include "weft/base/text.h"
#include "weft/io/json.h"
#include "weft/tokenizer/tokenizer.h"

// Writes a tokenizer of any format as Transformers' files.
namespace weft {

// Files from which AutoTokenizer gives the same ids, beside a config.json of this model_type if one
// is named. Nothing if it would build another tokenizer for that type, whatever the files say.
std::optional<NamedFiles> files_for_auto_tokenizer(const Tokenizer& tokenizer,
                                                   const std::string& model_type);

struct ScoredToken {
  std::string text;
  double score;  // A higher one is merged sooner.
};

// Every cut of a mergeable token into two others becomes a merge. SentencePiece and tiktoken merge
// tokens of equal score, such as runs of spaces, from the left: so the longer starts come first.
Json bpe_model(const Strings& tokens, const std::vector<ScoredToken>& mergeable,
               bool merges_from_left = true);

struct ExportedTokenizer {
  NamedFiles files(std::optional<int32_t> bos, std::optional<int32_t> eos) const;

  Json normalizer;
  Json pre_tokenizer;
  Json model;
  Json decoder;
  Strings tokens;  // By id.
  Tokens special;
  Tokens added;  // Ordinary tokens that are never split.
};

}  // namespace weft
