#include "weft/backend/cpu/machine.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "weft/base/control_groups.h"
#include "weft/cluster/processes.h"
#include "weft/io/paths.h"

namespace weft::cpu {
namespace {

// Such as "0-3,8".
std::set<int> listed_numbers(const std::string& directory, std::string_view name) {
  std::set<int> numbers;
  for (const std::string& line : kernel_file_lines(directory, name)) {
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

}  // namespace

int64_t available_memory(const std::string& root) {
  const std::optional<int64_t> kibibytes =
      labelled_number(kernel_file_lines(root, "proc/meminfo"), "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& group : control_groups(root)) {
    std::optional<int64_t> limit = labelled_number(kernel_file_lines(group, "memory.max"));
    if (!limit) limit = labelled_number(kernel_file_lines(group, "memory.limit_in_bytes"));
    if (!limit) continue;
    // Cached files count against the limit too, but the kernel gives those back.
    const Strings use = kernel_file_lines(group, "memory.stat");
    const int64_t held =
        labelled_number(use, "anon ").value_or(labelled_number(use, "total_rss ").value_or(0));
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

std::vector<MemoryNode> memory_nodes(const std::string& root) {
  const std::string directory = join_path(root, "sys/devices/system/node");
  std::vector<MemoryNode> nodes;
  for (const int number : listed_numbers(directory, "has_cpu"))
    nodes.push_back({number, listed_numbers(directory, fmt::format("node{}/cpulist", number))});
  return nodes;
}

bool all_have_bfloat16_matmuls(Processes& processes) {
  return processes.minimum(has_bfloat16_matmuls() ? 1 : 0) == 1;
}

}  // namespace weft::cpu
