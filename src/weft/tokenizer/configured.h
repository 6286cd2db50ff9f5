#pragma once

#include "weft/config/config.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// tokenizer_path, or else the Hub repository of model_name's tokenizer. Empty if neither is known.
std::string tokenizer_location(const Config& config);

// Throws if there is none.
Tokenizer configured_tokenizer(const Config& config);

// By add_bos and add_eos. Some Hugging Face tokenizers have no BOS, which is an error only if it
// was asked for.
Framing configured_framing(const Config& config, const Tokenizer& tokenizer, bool may_end = true);

}  // namespace weft
