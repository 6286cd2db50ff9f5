#pragma once

#include "weft/base/text.h"
#include "weft/io/json.h"
#include "weft/tokenizer/tokenizer.h"

// Writes a tokenizer of another format as a tokenizer.json.
namespace weft {

struct ScoredToken {
  std::string text;
  double score;  // A higher one is merged sooner.
};

// Every cut of a mergeable token into two others becomes a merge.
Json bpe_model(const Strings& tokens, std::vector<ScoredToken> mergeable);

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
