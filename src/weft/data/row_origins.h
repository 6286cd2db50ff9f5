#pragma once

#include "weft/data/packing.h"

namespace weft {

// For each of the documents that were packed, whether any of it is in the first so many rows.
inline std::vector<bool> documents_in_rows(const std::vector<PackedRow>& rows, int64_t count,
                                           size_t documents) {
  std::vector<bool> is_in(documents);
  for (int64_t row = 0; row < std::min(count, std::ssize(rows)); ++row) {
    for (const int64_t origin : rows[row].origins) is_in[origin] = true;
  }
  return is_in;
}

}  // namespace weft
