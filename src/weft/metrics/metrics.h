#pragma once

#include <cstdint>

namespace weft {

struct StepMetrics {
  double loss;  // For each scored token, with the z-loss; plus the two losses below.
  double z_loss;
  int64_t scored_tokens;
  double learning_rate;
  double raw_gradient_norm;
  double gradient_norm;
  double parameter_norm;
  double balance_loss = 0;
  double prediction_loss = 0;  // Of multi-token prediction.
  // The busiest expert's tokens over the mean, in the layer where that is most. 0 without experts.
  double expert_imbalance = 0;
  double dropped_tokens = 0;  // A token counts for each expert, in each layer, that had no room.
  // With DPO, whose loss is for each pair, and whose scored_tokens counts pairs: the share in which
  // the chosen answer has the greater reward, and the mean difference.
  double reward_accuracy = 0;
  double reward_margin = 0;

  double language_loss() const { return loss - balance_loss - prediction_loss; }
};

// For each device.
struct StepCost {
  double seconds;
  double tokens;  // Padding included, as in MaxText.
  double teraflops;
  // These are 0 if unknown.
  double peak_teraflops = 0;
  int64_t memory_bytes = 0;

  double mfu() const { return teraflops / seconds / peak_teraflops; }
};

// Sums, so that batches add up with every token weighing the same.
struct EvalMetrics {
  double total_loss = 0;
  double total_z_loss = 0;
  int64_t scored_tokens = 0;
  // Multi-token prediction's guesses, and those that the model itself then agreed with.
  int64_t guesses = 0;
  int64_t accepted_guesses = 0;
  double right_pairs = 0;  // With DPO.

  double per_token(double total) const {
    return scored_tokens == 0 ? 0 : total / static_cast<double>(scored_tokens);
  }
  double loss() const { return per_token(total_loss); }

  EvalMetrics& operator+=(const EvalMetrics& other) {
    total_loss += other.total_loss;
    total_z_loss += other.total_z_loss;
    scored_tokens += other.scored_tokens;
    guesses += other.guesses;
    accepted_guesses += other.accepted_guesses;
    right_pairs += other.right_pairs;
    return *this;
  }
};

}  // namespace weft
