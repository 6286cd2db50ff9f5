#pragma once

#include "weft/graph/tensor.h"

namespace weft {

// A linear rise from 0, a stable phase (of no steps in a cosine schedule), a decay, and then 0.
struct Schedule {
  // `step` is an int32 scalar that counts from 0.
  Tensor learning_rate(const Tensor& step) const;

  double peak = 0;
  double last = 0;
  int64_t warmup_steps = 0;
  int64_t decay_steps = 0;
  int64_t total_steps = 0;
  bool cosine_decay = false;
  bool holds_last = false;  // In place of 0, for data that outlasts its estimate.
};

}  // namespace weft
