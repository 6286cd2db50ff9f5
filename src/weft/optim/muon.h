#pragma once

#include <optional>

#include "weft/nn/parameters.h"

namespace weft {

// Muon moves each matrix along the nearest orthogonal matrix to its momentum.
struct Muon {
  // Adam takes the others.
  bool takes(const Parameter& parameter) const;
  // Before the learning rate and the weight decay.
  Tensor direction(const Parameter& parameter, const Tensor& momentum) const;

  double beta = 0.95;
  double weight_decay = 0;
  double epsilon = 1e-8;
  std::optional<double> consistent_rms;
  bool takes_routers = false;
  bool splits_heads = false;
};

}  // namespace weft
