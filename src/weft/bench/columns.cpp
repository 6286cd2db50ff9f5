#include "weft/bench/columns.h"

#include "weft/config/builtin.h"

namespace weft::bench {

const std::vector<Column>& columns() {
  static const std::vector<Column> kColumns = [] {
    std::vector<Column> all;
    for (const TableRow& row : builtin_table("run_summary.tsv"))
      all.push_back({row.at("column"), row.at("type"), row.at("required") == "yes"});
    return all;
  }();
  return kColumns;
}

}  // namespace weft::bench
