#pragma once

#include <optional>

#include "weft/config/config.h"
#include "weft/nn/parameters.h"

namespace weft {

// Muon moves each matrix along the nearest orthogonal matrix to its momentum.
class Muon {
 public:
  explicit Muon(const Config& config);

  // Adam takes the others.
  bool takes(const Parameter& parameter) const;

  double beta() const { return beta_; }
  double weight_decay() const { return weight_decay_; }

  // Before the learning rate and the weight decay.
  Tensor direction(const Parameter& parameter, const Tensor& momentum) const;

 private:
  double beta_;
  double weight_decay_;
  double epsilon_;
  std::optional<double> consistent_rms_;
  bool takes_routers_;
  bool splits_heads_;
};

}  // namespace weft
