#pragma once

#include "weft/base/setting.h"
#include "weft/tokenizer/generation.h"

namespace weft {

struct FramingOptions {
  bool add_bos = true;
  bool add_eos = true;
  bool requires_bos = false;  // Otherwise a Hugging Face tokenizer may have none.
};

struct TokenizerOptions {
  std::string location;            // A file, a folder or a Hub repository. Empty if none is known.
  bool is_models_default = false;  // The user named none.
  Setting<std::string> type;       // What the user takes it for.
  // The Hugging Face folder, or the saved tokenizer, of the model that the job loads.
  std::string model_files;
  bool overrides_model = false;  // It takes nothing from those files.
  bool uses_generation_config = true;
  FramingOptions framing;
};

// Throws if there is none. One that says nothing of generation takes the stop ids and sampling
// defaults of the model that the job loads.
Tokenizer load_tokenizer(const TokenizerOptions& options);

// The text of that model's generation_config.json. Empty if there is none.
std::string generation_file_of_model(const TokenizerOptions& options);
// The tokenizer's, or else that.
std::string generation_file_for(const TokenizerOptions& options, const Tokenizer& tokenizer);
// What it says, if it is used.
GenerationDefaults generation_defaults(const TokenizerOptions& options, const Tokenizer& tokenizer);

Framing framing_for(const FramingOptions& options, const Tokenizer& tokenizer, bool may_end = true);

}  // namespace weft
