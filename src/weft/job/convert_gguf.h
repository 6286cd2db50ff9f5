#pragma once

#include "weft/job/convert.h"

namespace weft {

// As convert_checkpoint(), to one file that llama.cpp runs, and a Modelfile for Ollama beside it.
int64_t convert_to_gguf(const Config& config, const ConversionOptions& options);

// The commands that run such a file, each on an indented line.
std::string commands_to_run_gguf(const std::string& path);

}  // namespace weft
