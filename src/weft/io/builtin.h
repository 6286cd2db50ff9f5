#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The files under configs/, as built into the binary.
namespace weft {

std::optional<std::string_view> builtin_file(std::string_view name);

// A row of a tab-separated table, by column name. A line "# title<TAB>role<TAB>help" starts a
// section. The rows below have those as their "heading" and, failing their own, "role" and "help".
using TableRow = std::map<std::string, std::string>;
std::vector<TableRow> builtin_table(std::string_view name);

}  // namespace weft
