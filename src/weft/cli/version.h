#pragma once

#include <string>

namespace weft {

// The version, and then the compiler, the kernels, and the modules that load on this machine.
std::string describe_build(const char* version);

}  // namespace weft
