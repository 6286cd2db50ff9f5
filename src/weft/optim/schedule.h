#pragma once

#include "weft/config/config.h"
#include "weft/graph/tensor.h"

namespace weft {

// A linear rise from 0, a stable phase (of no steps in a cosine schedule), a decay, and then 0.
struct Schedule {
  static Schedule from(const Config& config);

  // `step` is an int32 scalar that counts from 0.
  Tensor learning_rate(const Tensor& step) const;

  double peak;
  double last;
  int64_t warmup_steps;
  int64_t decay_steps;
  int64_t total_steps;
  bool cosine_decay;
  bool holds_last;  // In place of 0, for data that outlasts its estimate.
};

}  // namespace weft
