#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "weft/base/text.h"

// What Linux says of a container's limits. `root` is where /proc and /sys are found.
namespace weft {

// None if the file is missing, since which of them exist differs from one kernel to the next.
Strings kernel_file_lines(const std::string& directory, std::string_view name);

// The number that follows `label` at the start of a line.
std::optional<int64_t> labelled_number(const Strings& lines, std::string_view label = "");

// The directories of this process's control groups and their ancestors, in both layouts.
Strings control_groups(const std::string& root);

// The processors' worth of time that they allow, rounded up.
std::optional<int> processor_quota(const std::string& root = "/");

}  // namespace weft
