#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/text.h"

// The files under configs/, as built into the binary.
namespace weft {

std::optional<std::string_view> builtin_file(std::string_view name);

// The values of model_name.
Strings builtin_presets();

// A row of a tab-separated table, by column name. A line "# title<TAB>role<TAB>help" starts a
// section. The rows below have those as their "heading" and, failing their own, "role" and "help".
using TableRow = std::map<std::string, std::string>;
std::vector<TableRow> builtin_table(std::string_view name);

// The row of topologies.tsv for a value of compile_topology.
std::optional<TableRow> builtin_topology(std::string_view name);

// The count in a topology such as "mine-64", if it is one of `chip`.
std::optional<int64_t> devices_of_own_topology(std::string_view topology, std::string_view chip);

}  // namespace weft
