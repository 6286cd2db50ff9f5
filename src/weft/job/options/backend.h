#pragma once

#include "weft/backend/compile_options.h"
#include "weft/config/config.h"

namespace weft {

// For every program of a training run. Decoding takes the defaults.
CompileOptions training_compile_options(const Config& config);

}  // namespace weft
