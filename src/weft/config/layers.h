#pragma once

#include <string>

#include "weft/base/error.h"
#include "weft/config/load.h"
#include "weft/config/settings.h"

namespace weft {

struct Layers {
  Settings settings;
  std::string directory;  // The configuration file's.
  Strings warnings;
};

// Decides which source's value each key takes, and reports those that conflict.
Layers read_layers(const ConfigSources& sources, Problems& problems);

}  // namespace weft
