#pragma once

#include "weft/config/fine_tuning.h"
#include "weft/models/accounting.h"

namespace weft {

// KTO runs the model and its reference on a mismatched answer too.
inline RowWork row_work(const Config& config) {
  return {sequences_in_row(config), uses_algorithm(config, "kto") ? 2 : 0};
}

}  // namespace weft
