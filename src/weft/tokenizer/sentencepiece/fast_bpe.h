#pragma once

#include <atomic>
#include <bitset>
#include <memory>

#include "weft/tokenizer/huggingface/added_tokens.h"
#include "weft/tokenizer/sentencepiece/model_facts.h"

namespace weft {

// The library merges a whole text at once, which is slow. For the kind of model that Llama 2,
// Mistral and Gemma have, this gives the same ids a word at a time.
class FastBpe {
 public:
  // Null for any other kind.
  static std::unique_ptr<FastBpe> for_model(const ModelFacts& facts);
  explicit FastBpe(const ModelFacts& facts);

  // Of valid UTF-8.
  Tokens encode(std::string_view text) const;

 private:
  void append_word(std::string_view word, Tokens& tokens) const;

  bool adds_first_space_;
  huggingface::AddedTokens user_defined_;
  TokenTable table_;
  Tokens ranks_;  // By id. Equal scores have one rank.
  Tokens byte_ids_;
  std::bitset<256> merges_before_space_;
  // By token: its own text has been seen to merge into it, so that need not be done again.
  mutable std::vector<std::atomic<bool>> reaches_itself_;
};

}  // namespace weft
