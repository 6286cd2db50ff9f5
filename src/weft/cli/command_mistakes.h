#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>

#include "weft/base/text.h"

namespace weft {

// Describes the first unknown command or flag, or flag that is written as a key, with what was
// probably meant. It never repeats a value, which may be a secret.
std::optional<std::string> find_mistake(const CLI::App& program, const Strings& arguments);

}  // namespace weft
