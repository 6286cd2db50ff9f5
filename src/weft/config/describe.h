#pragma once

#include <string>

#include "weft/config/config.h"

// Keys and their values as text.
namespace weft {

// The key's help, its value and the layer that set it.
std::string explain_key(const Config& config, const std::string& name);

// The reference page, in Markdown.
std::string key_reference();

// The keys that are set, but for secrets, as a YAML file that loads to the same values.
std::string config_file_text(const Config& config);

}  // namespace weft
