#pragma once

#include <string>

#include "weft/config/config.h"

// Text about keys, all of it from the key table.
namespace weft {

// The key's help, its value and the layer that set it.
std::string explain_key(const Config& config, const std::string& name);

// The reference page, in Markdown.
std::string key_reference();

}  // namespace weft
