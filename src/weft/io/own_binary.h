#pragma once

#include <string>

namespace weft {

// The shared library that holds this code, as under Python, or else the program.
std::string own_binary();

}  // namespace weft
