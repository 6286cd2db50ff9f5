#pragma once

#include <optional>
#include <set>
#include <string>

#include "weft/base/setting.h"
#include "weft/graph/composites.h"
#include "weft/nn/parameters.h"
#include "weft/optim/schedule.h"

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

struct OptimizerStep {
  NamedTensors updates;  // The new parameters and optimizer state, by buffer name.
  Tensor learning_rate;
  Tensor raw_gradient_norm;
  Tensor gradient_norm;   // After clipping.
  Tensor parameter_norm;  // After the update.
};

struct OptimizerOptions {
  enum class Kind { kAdamW, kAdamPax, kSgd, kMuon };

  Kind kind = Kind::kAdamW;
  Schedule schedule;
  double clipping_threshold = 0;  // Of the gradients' norm. 0 turns clipping off.
  double beta1 = 0.9;
  double beta2 = 0.95;
  AdamConstants adam = {1e-8F, 0, 0};
  Setting<Strings> decay_mask;  // Patterns of the parameters that have no weight decay.
  Muon muon;
  DType mean_dtype = DType::kFloat32;  // The variance has the type of the weights.
  bool is_on_host = false;
};

class Optimizer {
 public:
  // Throws if the decay mask matches a parameter in only some layers.
  Optimizer(OptimizerOptions options, const Parameters& parameters);

  // Each is a set of buffers shaped like the parameters, which start as zeros.
  Strings state_groups() const;

  // The buffers of those groups that these parameters do without.
  Strings absent_state(const Parameters& parameters) const;
  // Those zeros, by buffer name.
  NamedTensors initial_state(const Parameters& parameters) const;
  // It leaves a parameter that is frozen or not trained alone, and needs no gradient for it.
  OptimizerStep step(const Parameters& parameters, const Tensors& gradients,
                     const Tensor& step) const;

 private:
  TensorType moment_type(const Parameter& parameter, const std::string& group) const;
  bool keeps(const Parameter& parameter, const std::string& group) const;
  Tensor moment(const Parameter& parameter, const std::string& group) const;
  Tensor stored(const Tensor& moment) const;
  // Muon, or beside it Adam, each with Nesterov's momentum.
  void step_with_muon(const Parameter& parameter, const Tensor& gradient, const Tensor& step,
                      OptimizerStep& result) const;
  // Gives the new parameter's sum of squares.
  Tensor step_with_adam(const Parameter& parameter, const Tensor& gradient, AdamScalars scalars,
                        OptimizerStep& result) const;
  AdamScalars adam_scalars(const Tensor& step, const Tensor& gradient_scale,
                           const Tensor& learning_rate) const;

  OptimizerOptions options_;
  std::set<std::string> undecayed_;  // By buffer name.
};

}  // namespace weft
