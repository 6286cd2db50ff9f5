#include "weft/bench/columns.h"

#include "weft/base/secrets.h"
#include "weft/config/builtin.h"
#include "weft/io/json.h"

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

void mask_secrets(Json& row) {
  for (const char* name :
       {"configs_env", "configs_framework", "configs_xla_flags", "result_error"}) {
    if (row.contains(name) && row[name].is_string())
      row[name] = without_secrets(row[name].get_ref<const std::string&>());
  }
}

}  // namespace weft::bench
