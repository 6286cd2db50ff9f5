#pragma once

#include "weft/io/json_fwd.h"
#include "weft/tokenizer/generation.h"

// The text of a generation_config.json. An empty one stands for no file.
namespace weft {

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
