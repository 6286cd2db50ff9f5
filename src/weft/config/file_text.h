#pragma once

#include <string>

#include "weft/config/config.h"

namespace weft {

// The keys that are set, but for secrets, as a YAML file that loads to the same values.
std::string config_file_text(const Config& config);

}  // namespace weft
