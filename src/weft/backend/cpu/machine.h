#pragma once

#include <set>
#include <string>
#include <vector>

#include "weft/backend/host.h"

namespace weft::cpu {

inline constexpr int kMostMemoryNodes = 1024;  // Linux's limit.

// Memory, and the cores that are nearest to it.
struct MemoryNode {
  int number;
  std::set<int> cores;
};

// `root` is where /sys is found.
std::vector<MemoryNode> memory_nodes(const std::string& root = "/");

}  // namespace weft::cpu
