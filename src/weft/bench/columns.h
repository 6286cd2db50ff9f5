#pragma once

#include <string>
#include <vector>

#include "weft/io/json_fwd.h"

namespace weft::bench {

inline constexpr const char* kTable = "run_summary";

// A column of that table, which is MaxText's.
struct Column {
  std::string name;
  std::string type;  // BigQuery's.
  bool is_required;
};

const std::vector<Column>& columns();

// In the columns of a row that quote the environment, the keys or a log.
void mask_secrets(Json& row);

}  // namespace weft::bench
