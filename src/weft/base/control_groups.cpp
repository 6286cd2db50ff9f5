#include "weft/base/control_groups.h"

#include <algorithm>
#include <fstream>

#include "weft/base/arithmetic.h"

namespace weft {

Strings kernel_file_lines(const std::string& directory, std::string_view name) {
  std::ifstream file(directory + '/' + std::string(name));
  Strings lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

std::optional<int64_t> labelled_number(const Strings& lines, std::string_view label) {
  for (const std::string_view line : lines) {
    if (!line.starts_with(label)) continue;
    const std::string_view rest = trim(line.substr(label.size()));
    return parse_integer(rest.substr(0, rest.find(' ')));
  }
  return std::nullopt;
}

Strings control_groups(const std::string& root) {
  Strings directories;
  for (const std::string& line : kernel_file_lines(root, "proc/self/cgroup")) {
    const Strings parts = split(line, ':');
    if (parts.size() != 3) continue;
    directories.push_back(root + "/sys/fs/cgroup/" + parts[1]);
    for (const std::string& name : split(parts[2], '/')) {
      if (!name.empty()) directories.push_back(directories.back() + '/' + name);
    }
  }
  return directories;
}

std::optional<int> processor_quota(const std::string& root) {
  std::optional<int> processors;
  for (const std::string& group : control_groups(root)) {
    std::optional<int64_t> quota = labelled_number(kernel_file_lines(group, "cpu.cfs_quota_us"));
    std::optional<int64_t> period = labelled_number(kernel_file_lines(group, "cpu.cfs_period_us"));
    if (const Strings lines = kernel_file_lines(group, "cpu.max"); !lines.empty()) {
      quota = labelled_number(lines);
      period = parse_integer(lines[0].substr(lines[0].find(' ') + 1));
    }
    if (!quota || !period || *quota <= 0 || *period <= 0) continue;
    const int allowed = static_cast<int>(ceil_div(*quota, *period));
    processors = std::min(processors.value_or(allowed), allowed);
  }
  return processors;
}

}  // namespace weft
