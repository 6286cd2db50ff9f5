#pragma once

#include <string>

namespace weft {

// Lets a key take a further value. Call it before any configuration is read.
void add_choice(const std::string& key, const std::string& choice);

}  // namespace weft
