#pragma once

#include <optional>

#include "weft/base/text.h"
#include "weft/io/json_fwd.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// What a model's generation_config.json, or else its config.json, says of decoding. It travels with
// the tokenizer, through checkpoints and exports. A field that the file leaves out is empty.
struct GenerationDefaults {
  // Throws, naming each field that would change what is generated and that Weft cannot apply.
  void require_supported() const;
  // The most tokens to generate, by max_new_tokens or else max_length.
  std::optional<int64_t> most_new_tokens(int64_t prompt_tokens) const;

  std::optional<bool> do_sample;
  // Transformers applies these four in this order, and only under do_sample.
  std::optional<double> temperature;
  std::optional<int64_t> top_k;  // 0 keeps every token.
  std::optional<double> top_p;
  std::optional<double> min_p;
  // Divides the positive logits of the prompt's and the output's tokens, and multiplies the others.
  std::optional<double> repetition_penalty;
  Tokens suppress_tokens;  // Never generated. Some may lie past the vocabulary.
  Strings stop_strings;
  std::optional<int64_t> max_new_tokens;
  std::optional<int64_t> max_length;
  Strings unsupported;  // Each as "field: value".
};

// These take and give the text of a generation_config.json. An empty one stands for no file.

// A folder's own, with the stop ids of its config.json if it has none. Without a file of its own,
// all that config.json says of generation.
std::string generation_file_from(const std::string& own, const Json& model);

// The one that travels with a Hugging Face tokenizer.
std::string generation_file_of(const Tokenizer& tokenizer);

// Throws if a field has a value of the wrong kind.
GenerationDefaults parse_generation_file(const std::string& text);
Tokens stop_tokens_in(const std::string& text);
// Appends those that it lacks.
std::string with_stop_tokens_in(const std::string& text, const Tokens& tokens);

}  // namespace weft
