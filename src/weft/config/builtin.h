#pragma once

#include "weft/base/text.h"
#include "weft/io/builtin.h"

namespace weft {

// The values of model_name.
Strings builtin_presets();

// The row of topologies.tsv for a value of compile_topology.
std::optional<TableRow> builtin_topology(std::string_view name);

// The count in a topology such as "mine-64", if it is one of `chip`.
std::optional<int64_t> devices_of_own_topology(std::string_view topology, std::string_view chip);

}  // namespace weft
