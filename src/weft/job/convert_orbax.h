#pragma once

#include "weft/job/convert.h"

namespace weft {

// convert_checkpoint() for MaxText. The folder also gets the tokenizer, and the arguments that load
// both.
int64_t convert_to_orbax(const Config& config, const ConversionOptions& options);

// Those arguments, quoted for a shell.
std::string saved_maxtext_arguments(const std::string& destination);

}  // namespace weft
