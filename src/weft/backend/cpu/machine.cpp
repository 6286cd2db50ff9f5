#include "weft/backend/cpu/machine.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft::cpu {
namespace {

Strings lines_of(const std::string& directory, std::string_view name) {
  constexpr int64_t kLimit = 1 << 20;
  try {
    return split(read_file(join_path(directory, name), kLimit), '\n');
  } catch (const Error&) {
    return {};  // Which of these files exist differs from one kernel to the next.
  }
}

// The number that follows `label` at the start of a line.
std::optional<int64_t> field(const Strings& lines, std::string_view label = "") {
  for (const std::string_view line : lines) {
    if (!line.starts_with(label)) continue;
    const std::string_view rest = trim(line.substr(label.size()));
    return parse_integer(rest.substr(0, rest.find(' ')));
  }
  return std::nullopt;
}

// Such as "0-3,8".
std::set<int> listed_numbers(const std::string& directory, std::string_view name) {
  std::set<int> numbers;
  for (const std::string& line : lines_of(directory, name)) {
    for (const std::string_view range : split(line, ',')) {
      const std::optional<int64_t> first = parse_integer(range.substr(0, range.find('-')));
      const std::optional<int64_t> last = parse_integer(range.substr(range.find('-') + 1));
      if (!first || !last) continue;
      for (int64_t number = *first; number <= *last; ++number)
        numbers.insert(static_cast<int>(number));
    }
  }
  return numbers;
}

// The directories of this process's control groups and their ancestors, in both layouts.
Strings control_groups(const std::string& root) {
  Strings directories;
  for (const std::string& line : lines_of(root, "proc/self/cgroup")) {
    const Strings parts = split(line, ':');
    if (parts.size() != 3) continue;
    directories.push_back(join_path(root, "sys/fs/cgroup/" + parts[1]));
    for (const std::string& name : split(parts[2], '/')) {
      if (!name.empty()) directories.push_back(join_path(directories.back(), name));
    }
  }
  return directories;
}

}  // namespace

int64_t available_memory(const std::string& root) {
  const std::optional<int64_t> kibibytes = field(lines_of(root, "proc/meminfo"), "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& group : control_groups(root)) {
    std::optional<int64_t> limit = field(lines_of(group, "memory.max"));
    if (!limit) limit = field(lines_of(group, "memory.limit_in_bytes"));
    if (!limit) continue;
    // Cached files count against the limit too, but the kernel gives those back.
    const Strings use = lines_of(group, "memory.stat");
    const int64_t held = field(use, "anon ").value_or(field(use, "total_rss ").value_or(0));
    bytes = std::min(bytes, std::max<int64_t>(0, *limit - held));
  }
  return bytes;
}

int64_t resident_memory() {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

int64_t address_space_left() {
  std::array<int64_t, 6> pages = {};  // The first counts all, and the last data.
  std::ifstream counts("/proc/self/statm");
  for (int64_t& count : pages) counts >> count;
  int64_t left = INT64_MAX;
  for (const auto& [resource, used] :
       {std::pair(RLIMIT_AS, pages.front()), std::pair(RLIMIT_DATA, pages.back())}) {
    rlimit limit = {};
    if (::getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX)
      left = std::min(left, static_cast<int64_t>(limit.rlim_cur) - used * ::sysconf(_SC_PAGESIZE));
  }
  return left;
}

std::optional<int> processor_quota(const std::string& root) {
  std::optional<int> processors;
  for (const std::string& group : control_groups(root)) {
    std::optional<int64_t> quota = field(lines_of(group, "cpu.cfs_quota_us"));
    std::optional<int64_t> period = field(lines_of(group, "cpu.cfs_period_us"));
    if (const Strings lines = lines_of(group, "cpu.max"); !lines.empty()) {
      quota = field(lines);
      period = parse_integer(lines[0].substr(lines[0].find(' ') + 1));
    }
    if (!quota || !period || *quota <= 0 || *period <= 0) continue;
    const int allowed = static_cast<int>(ceil_div(*quota, *period));
    processors = std::min(processors.value_or(allowed), allowed);
  }
  return processors;
}

std::vector<MemoryNode> memory_nodes(const std::string& root) {
  const std::string directory = join_path(root, "sys/devices/system/node");
  std::vector<MemoryNode> nodes;
  for (const int number : listed_numbers(directory, "has_cpu"))
    nodes.push_back({number, listed_numbers(directory, fmt::format("node{}/cpulist", number))});
  return nodes;
}

}  // namespace weft::cpu
