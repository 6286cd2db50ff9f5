#pragma once

#include <string>

// Comparing places, local or remote, that need not exist.
namespace weft {

// One spelling for each place: from the root, through no link, and with no slash at its end.
std::string absolute_path(const std::string& path);

// Whether `path` is `folder`, or is at any depth in it.
bool lies_within(const std::string& path, const std::string& folder);

}  // namespace weft
