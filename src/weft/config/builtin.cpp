#include "weft/config/builtin.h"

#include "weft/io/embedded.h"

namespace weft {

Strings builtin_presets() {
  constexpr std::string_view kFolder = "models/";
  Strings names = {"default"};
  for (const EmbeddedFile& file : embedded_files()) {
    if (!file.name.starts_with(kFolder)) continue;
    names.emplace_back(file.name.substr(kFolder.size(), file.name.rfind('.') - kFolder.size()));
  }
  return names;
}

std::optional<TableRow> builtin_topology(std::string_view name) {
  static const std::vector<TableRow> kRows = builtin_table("topologies.tsv");
  const std::string wanted = to_lower(name);
  for (const TableRow& row : kRows) {
    if (row.at("name") == wanted) return row;
  }
  return std::nullopt;
}

std::optional<int64_t> devices_of_own_topology(std::string_view topology, std::string_view chip) {
  constexpr int64_t kMaxDevices = 1 << 20;
  if (chip.empty() || !to_lower(topology).starts_with(to_lower(chip) + '-')) return std::nullopt;
  const std::optional<int64_t> devices = parse_integer(topology.substr(chip.size() + 1));
  return devices > 0 && devices <= kMaxDevices ? devices : std::nullopt;
}

}  // namespace weft
