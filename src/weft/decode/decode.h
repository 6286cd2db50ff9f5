#pragma once

#include <string>

#include "weft/backend/backend.h"
#include "weft/config/config.h"

namespace weft {

// The model's continuation of the configured prompt, up to EOS or the length allowed.
std::string decode(const Config& config, Backend& backend);

}  // namespace weft
