#pragma once

#include <map>

#include "weft/io/json.h"
#include "weft/tokenizer/bundle.h"
#include "weft/tokenizer/huggingface/classes.h"

namespace weft::huggingface {

// What a bundle's files come to: one tokenizer.json, to be followed to the letter.
struct Definition {
  static Definition of(TokenizerBundle bundle);

  // The stages and added tokens that decide a text's ids, with the vocabulary left out. Files that
  // differ only in spelling have equal ones.
  Json stages() const;
  Json added_tokens() const;

  Json spec;      // Its added_tokens are all that there are.
  Json settings;  // tokenizer_config.json, with the special tokens that are named elsewhere.
  bool starts_with_bos = false;
  bool splits_special_tokens = false;
  NamedFiles files;  // For Transformers and for chat. They include a tokenizer.json.
};

// The template for one text, from a post-processor or from a sequence of them.
Json template_of(const Json& processor);

// Of a token that is given as a string or as an object. Empty for null.
std::string content_of(const Json& token);
// With every flag stated, as the tokenizers library wants it.
Json complete_token(const Json& token, bool is_special);

// Added tokens, by the ids that a folder's files state for them.
using DeclaredTokens = std::map<int64_t, Json>;

// The tokenizer.json that Transformers makes of a folder's tokenizer.model, which is
// SentencePiece's or tiktoken's. That file also bears on the settings and on the declared tokens.
Json convert_model_file(std::string_view contents, const TokenizerClass& wanted, Json& settings,
                        DeclaredTokens& declared);

}  // namespace weft::huggingface
