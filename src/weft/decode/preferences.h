#pragma once

#include <vector>

#include "weft/data/source.h"
#include "weft/decode/runner.h"

// DPO's measures of a model, on pairs of answers.
namespace weft {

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
