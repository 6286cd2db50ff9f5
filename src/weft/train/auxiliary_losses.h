#pragma once

#include "weft/train/objective.h"

namespace weft {

// What the model's own layers add to any objective: MoE load balancing, and multi-token prediction.
struct AuxiliaryLosses {
  // Adds them, and the experts' loads, to the objective's terms of a microbatch.
  void add_to(NamedTensors& terms, const LossInputs& in) const;
  // Replaces the loads, summed over a step, with their imbalance. Gives the routers' new biases, by
  // buffer name.
  NamedTensors finalize(NamedTensors& sums, const Parameters& parameters) const;
  // In evaluation, how often the model agrees with multi-token prediction.
  void add_acceptance(NamedTensors& sums, const LossInputs& in) const;

  double load_balance_weight = 0;
  double router_bias_rate = 0;
  double prediction_weight = 0;
  int64_t evaluated_depth = 0;
};

}  // namespace weft
