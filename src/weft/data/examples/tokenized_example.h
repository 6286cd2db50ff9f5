#pragma once

#include "weft/base/text.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// Tokens, each with its role in the loss.
struct TokenSequence {
  // The scored tokens of an answer that KTO is to avoid are kUndesirable.
  enum Role : int32_t { kContext, kScored, kImage, kUndesirable };

  Tokens tokens;
  std::vector<int32_t> roles;
};

// An example for fine-tuning, as the model's tokens.
struct TokenizedExample {
  // In this form it goes through windows and between processes, as a document's tokens do.
  Tokens to_words() const;
  static TokenizedExample from_words(const Tokens& words);

  // One, or the chosen and the rejected, or the rows of a long one in evaluation. None if nothing
  // to learn from is left after truncation.
  std::vector<TokenSequence> sequences;
  Strings images;  // Files' contents.
  int32_t tiles = 0;
  int32_t dropped_tokens = 0;
};

}  // namespace weft
