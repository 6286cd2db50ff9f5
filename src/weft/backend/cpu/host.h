#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

// What this process may use of the machine, a container's limits included.
// `root` is where /proc and /sys are found.
namespace weft::cpu {

int64_t available_memory(const std::string& root = "/");

// What this process has in memory now.
int64_t resident_memory();
// The processors' worth of time that a control group allows, rounded up.
std::optional<int> processor_quota(const std::string& root = "/");

inline constexpr int kMostMemoryNodes = 1024;  // Linux's limit.

// Memory, and the cores that are nearest to it.
struct MemoryNode {
  int number;
  std::set<int> cores;
};

std::vector<MemoryNode> memory_nodes(const std::string& root = "/");

}  // namespace weft::cpu
