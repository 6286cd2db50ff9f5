#pragma once

#include <functional>
#include <memory>

#include "weft/base/function_ref.h"
#include "weft/base/text.h"
#include "weft/io/json_fwd.h"
#include "weft/tokenizer/regex.h"
#include "weft/tokenizer/tokenizer.h"

// The stages of a tokenizer.json, each made from its part of that file. An unknown one is refused
// by name.
namespace weft::huggingface {

inline constexpr int64_t kMaxTokens = 1 << 24;
inline constexpr size_t kMaxTextSteps = 4096;  // Of a normalizer or a decoder.

using Normalizer = std::function<std::string(std::string_view text)>;
Normalizer read_normalizer(const Json& spec);
// SentencePiece's table of replacements.
Normalizer read_character_map(const std::string& base64);

// `is_start` says that a text begins where the whole input does.
using WordVisitor = FunctionRef<void(std::string_view word, bool is_start)>;
using PreTokenizer = std::function<void(std::string_view text, bool is_start, WordVisitor visit)>;
PreTokenizer read_pre_tokenizer(const Json& spec);

class Model {
 public:
  virtual ~Model() = default;

  virtual void append_tokens(std::string_view word, Tokens& tokens) const = 0;

  Strings vocabulary;  // By id.
};
std::unique_ptr<Model> read_bpe(const Json& spec);
std::unique_ptr<Model> read_unigram(const Json& spec);

// Rewrites the tokens' texts, which are then joined.
using Decoder = std::function<void(Strings& pieces)>;
Decoder read_decoder(const Json& spec);

// A stage's steps, with its nested sequences flattened. `field` is where a sequence lists them.
std::vector<const Json*> steps_of(const Json& spec, const char* field, size_t most);
// Throws if a stage made a text far longer, as a few steps that each double it would.
void check_growth(size_t bytes_before, size_t bytes_after);

// {"String": ...} or {"Regex": ...}
Regex read_pattern(const Json& spec);
// Of a Metaspace: always, first or never.
std::string prepend_scheme(const Json& spec);
// The name of a byte in a vocabulary that falls back to bytes.
std::string byte_token(int byte);

}  // namespace weft::huggingface
