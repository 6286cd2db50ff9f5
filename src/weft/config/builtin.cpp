#include "weft/config/builtin.h"

#include "weft/base/error.h"
#include "weft/config/embedded.h"

namespace weft {

std::optional<std::string_view> builtin_file(std::string_view name) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.name == name) return file.text;
  }
  return std::nullopt;
}

Strings builtin_presets() {
  constexpr std::string_view kFolder = "models/";
  Strings names = {"default"};
  for (const EmbeddedFile& file : embedded_files()) {
    if (!file.name.starts_with(kFolder)) continue;
    names.emplace_back(file.name.substr(kFolder.size(), file.name.rfind('.') - kFolder.size()));
  }
  return names;
}

std::vector<TableRow> builtin_table(std::string_view name) {
  const std::optional<std::string_view> text = builtin_file(name);
  if (!text) fail("this build lacks configs/{}", name);
  std::vector<TableRow> rows;
  Strings columns;
  TableRow section;
  for (const std::string& line : split(*text, '\n')) {
    if (line.empty()) continue;
    const Strings cells = split(line, '\t');
    if (columns.empty()) {
      columns = cells;
    } else if (line.starts_with("# ")) {
      section = {{"heading", cells[0].substr(2)}, {"role", cells.size() > 1 ? cells[1] : ""}};
      if (cells.size() > 2) section["help"] = cells[2];
    } else {
      TableRow& row = rows.emplace_back(section);
      for (size_t i = 0; i < cells.size(); ++i) row[columns.at(i)] = cells[i];
    }
  }
  return rows;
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
