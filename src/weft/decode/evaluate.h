#pragma once

#include "weft/data/source.h"
#include "weft/decode/runner.h"

// Scoring data with the weights and KV cache that would serve.
namespace weft {

// Prefills one sequence, with all of the runner's KV cache to itself, and visits the logits after
// each token.
void for_each_logits(Runner& runner, std::span<const int32_t> tokens, const PlacedTiles& tiles,
                     FunctionRef<void(int64_t position, std::span<const float>)> visit);

struct Evaluation {
  double total_loss = 0;
  int64_t tokens = 0;
  int64_t rows = 0;
  int64_t dropped_tokens = 0;  // Cut from examples that cannot go on in another row.
};

// Of up to so many rows, or if that is 0 all.
Evaluation evaluate(Runner& runner, BatchSource& data, int64_t most_rows);

}  // namespace weft
