#pragma once

#include "weft/data/source.h"
#include "weft/decode/runner.h"

// Scoring data with the weights and KV cache that would serve: its loss, and DPO's measures.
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

struct ScoredPairs {
  // For each pair, the log-probability of its chosen answer, less that of its rejected one.
  std::vector<double> log_odds;
  int64_t dropped_tokens = 0;  // Of pairs that do not fit their rows.
};

// Of up to so many pairs, or if that is 0 all.
ScoredPairs score_pairs(Runner& runner, BatchSource& data, int64_t most_pairs);

// Means over the pairs.
struct PreferenceScores {
  double loss = 0;
  double reward_accuracy = 0;
  double reward_margin = 0;
};

PreferenceScores score_preferences(double beta, double label_smoothing,
                                   const std::vector<double>& log_odds,
                                   const std::vector<double>& reference_log_odds);

}  // namespace weft
