#pragma once

#include <string>

namespace weft {

// The function weft_<name> of libweft_<name>.so, which lies beside the program or the shared
// library that holds Weft. The error names
// `purpose`. `is_global` lets libraries that are loaded later see the module's.
void* module_entry(const std::string& name, const std::string& purpose, bool is_global = false);

}  // namespace weft
