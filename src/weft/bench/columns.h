#pragma once

#include <string>
#include <vector>

namespace weft::bench {

inline constexpr const char* kTable = "run_summary";

// A column of that table, which is MaxText's.
struct Column {
  std::string name;
  std::string type;  // BigQuery's.
  bool is_required;
};

const std::vector<Column>& columns();

}  // namespace weft::bench
