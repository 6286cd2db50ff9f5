#pragma once

#include <string>

#include "weft/config/settings.h"

namespace weft {

// The value of `key` with each ${other} replaced by that key's final value. \${ is a literal ${.
Json interpolated(const std::string& key, const Settings& settings);

}  // namespace weft
