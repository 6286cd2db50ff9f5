#pragma once

#include "weft/models/options.h"

namespace weft {

// Those that are trained, as in MaxText.
int64_t count_parameters(const ModelOptions& options);

// Of those, the ones that are not frozen.
int64_t count_optimized_parameters(const ModelOptions& options);

// Useful work in a forward and backward pass, counted as MaxText does: no recomputation, and half
// of the attention scores. A frozen weight has no gradient to count.
struct Teraflops {
  double weights;
  double attention;

  double total() const { return weights + attention; }
};

// What an objective does with a row.
struct RowWork {
  int64_t sequences = 1;       // Of max_target_length each.
  int64_t further_passes = 0;  // Forward ones, beyond the model's and its reference's.
};

// That work in TFLOPs, by what it grows with.
struct WorkRates {
  // `length` is max_target_length.
  static WorkRates of(const ModelOptions& options, int64_t length, const RowWork& row = {});

  // Of a document of so many tokens.
  double attention_within(int64_t tokens) const;

  Teraflops per_row;
  double per_scored_token;
  std::vector<std::pair<AttentionPattern, double>> per_pair;
};

// For rows that are each one document, and scored throughout.
Teraflops training_teraflops(const ModelOptions& options, double rows, int64_t length,
                             const RowWork& row = {});

}  // namespace weft
