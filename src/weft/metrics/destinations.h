#pragma once

#include <string>

namespace weft {

// The run_name on the last line of a metrics_file; empty if it has none. Throws if the file holds
// anything but metrics.
std::string run_of_metrics_file(const std::string& path);

// The first of PATH.1, PATH.2 and so on that does not exist.
std::string free_name_beside(const std::string& path);

// Keeps a copy of a file that is about to be replaced, and says where.
void set_aside(const std::string& path);

}  // namespace weft
