#pragma once

#include "weft/data/source.h"
#include "weft/io/json.h"
#include "weft/job/job_spec.h"

namespace weft {

// The loss and the rewards of DPO, ORPO or KTO, as evaluation in training gives them.
struct PreferenceScores {
  Json to_json() const;
  std::string to_string() const;

  std::string algorithm;  // As in dpo.algo.
  // Means by name: loss, reward_accuracy, reward_margin, reward_chosen, reward_rejected and KTO's
  // kl. KTO's rows may all have one label, and the rewards that need the other are then absent.
  // Pairs also have chosen_is_likelier, which no reference bears on.
  std::map<std::string, double> means;
  int64_t rows = 0;
  int64_t dropped_tokens = 0;
};

// Scores the weights at load_parameters_path on up to so many rows, or if that is 0 on all.
// Weights that are not yet tuned are their own reference, and so have no rewards.
PreferenceScores score_preferences(const Config& config, const OpenCheckpoints& opened,
                                   Runtime& runtime, BatchSource& data, int64_t most_rows,
                                   bool is_tuned = true);

}  // namespace weft
