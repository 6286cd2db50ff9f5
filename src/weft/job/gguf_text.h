#pragma once

#include "weft/checkpoint/formats/gguf_file.h"
#include "weft/config/config.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// What llama.cpp and Ollama must know of a model's text: the tokenizer, its special tokens, the
// chat template and the sampling defaults.
struct GgufText {
  GgufMetadata metadata;
  std::string modelfile;  // Without its FROM line. Ollama takes the last two from here.
};

// Both arguments are a ConversionSource's.
GgufText gguf_text(const Config& config, const Tokenizer& tokenizer);

}  // namespace weft
