#pragma once

#include "weft/data/source.h"
#include "weft/decode/runner.h"

namespace weft {

struct Evaluation {
  double total_loss = 0;
  int64_t tokens = 0;
  int64_t rows = 0;
  int64_t dropped_tokens = 0;  // Cut from examples that cannot go on in another row.
};

// Scores up to so many rows of data, or if that is 0 all, with the weights and cache that would
// serve.
Evaluation evaluate(Runner& runner, BatchSource& data, int64_t most_rows);

}  // namespace weft
