#pragma once

#include "weft/data/source.h"
#include "weft/decode/runner.h"

// Scoring data with the weights and KV cache that would serve.
namespace weft {

// Prefills one sequence, with all of the runner's KV cache to itself, and visits the logits after
// each token.
void for_each_logits(Runner& runner, std::span<const int32_t> tokens, const PlacedTiles& tiles,
                     FunctionRef<void(int64_t position, std::span<const float>)> visit);

// One document or example of a row.
struct ScoredSequence {
  static constexpr int32_t kUnscored = -1;

  Tokens inputs;
  Tokens targets;
  PlacedTiles tiles;
};

// Those of a batch of one row, without its padding.
std::vector<ScoredSequence> sequences_of(const Batch& row, const ModelOptions& model);

struct SequenceScore {
  double log_probability = 0;
  int64_t tokens = 0;
  int64_t correct_tokens = 0;  // Those that were the model's likeliest.
};

// Where steps are flat, short sequences share them, and only scored tokens get logits.
std::vector<SequenceScore> score_sequences(Runner& runner,
                                           std::span<const ScoredSequence> sequences);

struct Evaluation {
  double loss() const { return total_loss / static_cast<double>(std::max<int64_t>(1, tokens)); }
  double accuracy() const {
    return static_cast<double>(correct_tokens) / static_cast<double>(std::max<int64_t>(1, tokens));
  }

  double total_loss = 0;
  int64_t tokens = 0;
  int64_t correct_tokens = 0;
  int64_t sequences = 0;
  int64_t rows = 0;
  int64_t dropped_tokens = 0;  // Cut from examples that cannot go on in another row.
};

// Of up to so many rows, or if that is 0 all.
Evaluation evaluate(Runner& runner, BatchSource& data, int64_t most_rows);

}  // namespace weft
