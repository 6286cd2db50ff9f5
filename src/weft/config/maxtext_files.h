#pragma once

#include <optional>
#include <string>

#include "weft/config/settings.h"

namespace weft {

// What stands in for one of MaxText's own files, if `path` is a usual spelling of it and there is
// no such file. Each is logged once.
std::optional<Settings> maxtext_file(const std::string& path, Layer layer);

}  // namespace weft
