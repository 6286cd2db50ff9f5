#pragma once

#include <string>
#include <vector>

namespace weft {

struct Degree {
  std::string key;
  int64_t size;  // -1 takes what is left.
};

// The changes of fewest and smallest steps that make `degrees` fill `available`, as arguments.
std::vector<std::string> nearest_layouts(const std::vector<Degree>& degrees, int64_t available);

}  // namespace weft
