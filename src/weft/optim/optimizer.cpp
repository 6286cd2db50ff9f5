#include "weft/optim/optimizer.h"

#include "weft/graph/provenance.h"

#include "weft/graph/ops.h"
#include "weft/optim/decay_mask.h"

namespace weft {

namespace {

Tensor times(const Tensor& x, double factor) { return factor == 1 ? x : x * factor; }

}  // namespace

Optimizer::Optimizer(const Config& config, const Parameters& parameters, MomentStorage storage)
    : kind_(config.text("opt_type")),
      schedule_(Schedule::from(config)),
      clipping_threshold_(config.real("gradient_clipping_threshold")),
      beta1_(config.real("adam_b1")),
      beta2_(config.real("adam_b2")),
      constants_{static_cast<float>(config.real("adam_eps")),
                 static_cast<float>(config.real("adam_eps_root")),
                 static_cast<float>(config.real("adam_weight_decay"))},
      undecayed_(undecayed_parameters(config, parameters)),
      storage_(storage),
      muon_(config) {}

bool Optimizer::keeps(const Parameter& parameter, const std::string& group) const {
  return parameter.is_optimized() && (group == "mu" || kind_ != "muon" || !muon_.takes(parameter));
}

Strings Optimizer::absent_state(const Parameters& parameters) const {
  Strings absent;
  for (const std::string& group : state_groups()) {
    for (const Parameter& parameter : parameters) {
      if (!keeps(parameter, group)) absent.push_back(parameter.buffer(group));
    }
  }
  return absent;
}

Tensor Optimizer::moment(const Parameter& parameter, const std::string& group) const {
  const Tensor kept = input(parameter.buffer(group), moment_type(parameter, group));
  return storage_.on_host ? to_device(kept) : kept;
}

Strings Optimizer::state_groups() const { return kind_ == "sgd" ? Strings() : Strings{"mu", "nu"}; }

TensorType Optimizer::moment_type(const Parameter& parameter, const std::string& group) const {
  return {group == "mu" ? storage_.mean : parameter.value.dtype(), parameter.value.shape()};
}

Tensor Optimizer::stored(const Tensor& moment) const {
  return storage_.on_host ? to_host(moment) : moment;
}

NamedTensors Optimizer::initial_state(const Parameters& parameters) const {
  NamedTensors state;
  for (const std::string& group : state_groups()) {
    for (const Parameter& parameter : parameters) {
      if (keeps(parameter, group))
        state[parameter.buffer(group)] = stored(zeros(moment_type(parameter, group)));
    }
  }
  return state;
}

// AdamW corrects the moments' bias when it reads them; Pax's Adam folds that into their decay.
AdamScalars Optimizer::adam_scalars(const Tensor& step, const Tensor& gradient_scale,
                                    const Tensor& learning_rate) const {
  const Tensor count = to_float(step) + 1;
  if (kind_ == "adam_pax") {
    const auto corrected = [&](double beta) {
      return beta * (1 - power(beta, count - 1)) / (1 - power(beta, count));
    };
    return {gradient_scale, corrected(beta1_), corrected(beta2_),
            scalar(1),      scalar(1),         learning_rate};
  }
  return {gradient_scale,
          scalar(beta1_),
          scalar(beta2_),
          1 / (1 - power(beta1_, count)),
          1 / (1 - power(beta2_, count)),
          learning_rate};
}

void Optimizer::step_with_muon(const Parameter& parameter, const Tensor& gradient,
                               const Tensor& step, OptimizerStep& result) const {
  const Tensor count = to_float(step) + 1;
  const auto decayed = [&](const char* group, double beta, const Tensor& term) {
    Tensor next = widened(moment(parameter, group)) * beta + term * (1 - beta);
    result.updates[parameter.buffer(group)] =
        stored(convert(next, moment_type(parameter, group).dtype));
    return next;
  };
  const bool is_matrix = muon_.takes(parameter);
  const double beta = is_matrix ? muon_.beta() : beta1_;
  const Tensor momentum = decayed("mu", beta, gradient) * (beta / (1 - power(beta, count + 1))) +
                          gradient * ((1 - beta) / (1 - power(beta, count)));
  const Tensor direction = is_matrix ? muon_.direction(parameter, momentum)
                                     : momentum / (sqrt(decayed("nu", beta2_, gradient * gradient) /
                                                            (1 - power(beta2_, count)) +
                                                        constants_.epsilon_root) +
                                                   constants_.epsilon);
  const double decay = undecayed_.contains(parameter.buffer()) ? 0
                       : is_matrix                             ? muon_.weight_decay()
                                                               : constants_.weight_decay;
  const Tensor old = widened(parameter.value);
  result.updates[parameter.buffer()] =
      convert(old - (old * decay + times(direction, parameter.unit)) * result.learning_rate,
              parameter.value.dtype());
}

Tensor Optimizer::step_with_adam(const Parameter& parameter, const Tensor& gradient,
                                 AdamScalars scalars, OptimizerStep& result) const {
  AdamConstants constants = constants_;
  constants.weight_decay /= static_cast<float>(parameter.unit);
  if (undecayed_.contains(parameter.buffer())) constants.weight_decay = 0;
  scalars.gradient_scale = times(scalars.gradient_scale, parameter.unit);
  scalars.learning_rate = times(scalars.learning_rate, parameter.unit);
  const AdamResult adam =
      adam_update({parameter.value, moment(parameter, "mu"), moment(parameter, "nu")}, gradient,
                  scalars, constants);
  result.updates[parameter.buffer()] = adam.state.parameter;
  result.updates[parameter.buffer("mu")] = stored(adam.state.mu);
  result.updates[parameter.buffer("nu")] = stored(adam.state.nu);
  return adam.parameter_squares;
}

OptimizerStep Optimizer::step(const Parameters& parameters, const Tensors& gradients,
                              const Tensor& step) const {
  const AttributedTo named("optimizer");
  OptimizerStep result;
  Tensor gradient_squares = scalar(0);
  Tensors masked = gradients;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (parameter.is_history() || parameter.is_frozen()) continue;
    masked[i] = parameter.unless_frozen(gradients[i], 0);
    gradient_squares =
        gradient_squares + times(sum_of_squares(masked[i]), parameter.unit * parameter.unit);
  }
  result.raw_gradient_norm = sqrt(gradient_squares);
  const Tensor scale =
      clipping_threshold_ > 0
          ? clipping_threshold_ / maximum(result.raw_gradient_norm, clipping_threshold_)
          : scalar(1);
  result.gradient_norm = result.raw_gradient_norm * scale;
  result.learning_rate = schedule_.learning_rate(step);
  const AdamScalars scalars = adam_scalars(step, scale, result.learning_rate);

  Tensor parameter_squares = scalar(0);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (!parameter.is_optimized()) continue;
    Tensor& updated = result.updates[parameter.buffer()];
    Tensor squares;
    if (kind_ == "muon") {
      step_with_muon(parameter, masked[i] * times(scale, parameter.unit), step, result);
    } else if (kind_ == "sgd") {
      const Tensor rate = times(scale * result.learning_rate, parameter.unit * parameter.unit);
      updated = convert(parameter.value - masked[i] * rate, parameter.value.dtype());
    } else {
      squares = step_with_adam(parameter, masked[i], scalars, result);
    }
    updated = parameter.unless_frozen(updated, parameter.value);
    if (!squares || !parameter.frozen_layers.empty())
      squares = sum_of_squares(parameter.unless_frozen(updated, 0));
    parameter_squares = parameter_squares + squares;
  }
  result.parameter_norm = sqrt(parameter_squares);
  return result;
}

}  // namespace weft
