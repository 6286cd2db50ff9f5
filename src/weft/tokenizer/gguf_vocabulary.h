#pragma once

#include "weft/base/text.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// A tokenizer as llama.cpp takes it: byte-level BPE by its merges, or SentencePiece's by scores.
struct GgufVocabulary {
  // SentencePiece's kinds of piece have the same numbers.
  enum Kind : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  bool is_byte_level() const { return !pre_tokenizer.empty(); }

  Strings tokens;  // No two are the same.
  std::vector<int32_t> kinds;

  std::string pre_tokenizer;  // llama.cpp's name for it.
  Strings merges;
  bool composes = false;  // It normalizes to NFC.

  std::vector<float> scores;
  bool adds_space = false;  // At the start, and after each special token.

  Strings differences;  // The ways in which llama.cpp will give other ids for some texts.
};

// With `size` tokens. Where llama.cpp cannot match both conversations and plain prompts,
// `is_for_chat` chooses. Throws if it has no such tokenizer.
GgufVocabulary gguf_vocabulary(const Tokenizer& tokenizer, int64_t size, bool is_for_chat);

}  // namespace weft
