#pragma once

#include "weft/data/source.h"

namespace weft {

struct InspectionOptions {
  int64_t shown_rows = 3;
  int64_t counted_rows = 1000;  // 0: all of them.
  bool as_json = false;
};

// The first rows as the model will see them, and how well the rows are filled.
std::string inspect_data(BatchSource& source, const std::optional<Tokenizer>& tokenizer,
                         const InspectionOptions& options);

}  // namespace weft
