#include "weft/io/builtin.h"

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/embedded.h"

namespace weft {

std::optional<std::string_view> builtin_file(std::string_view name) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.name == name) return file.text;
  }
  return std::nullopt;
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

}  // namespace weft
