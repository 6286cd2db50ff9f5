#pragma once

#include <span>
#include <string>

#include "weft/base/error.h"
#include "weft/config/files.h"
#include "weft/config/settings.h"

// Reads one source of settings. Whatever is wrong with it goes to `problems`.
namespace weft {

// With its base_config chain.
Settings read_config_file(ConfigFiles& files, const std::string& path, Layer layer,
                          Problems& problems);

// `name` is one of builtin_presets().
Settings read_builtin_preset(const std::string& name, Problems& problems);

Settings read_environment(const Strings& variables, Problems& problems);
Settings read_arguments(std::span<const std::string> assignments, Problems& problems);

}  // namespace weft
