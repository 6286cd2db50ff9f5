#include "weft/optim/optimizer.h"

#include <cmath>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/graph/provenance.h"
#include "weft/nn/name_pattern.h"

namespace weft {
namespace {

using Kind = WeightUse::Kind;

constexpr Axis kShort{"short_side"};
constexpr Axis kLong{"long_side"};
constexpr Axis kTwin{"short_twin"};
constexpr Axis kThird{"short_third"};

// Five Newton-Schulz steps, which bring every singular value near to 1.
Tensor orthogonalized(const Tensor& matrices, double epsilon) {
  constexpr std::array kCoefficients = {3.4445, -4.7750, 2.0315};
  const Tensor start = matrices / (sqrt(sum(matrices * matrices, {kShort, kLong})) + epsilon);
  Loop loop(Axis{"newton_schulz"}(5));
  const Tensor x = loop.carry(start);
  const Tensor twin = rename(x, kShort, kTwin);
  const Tensor gram = dot(x, twin, kLong);
  const Tensor squared = dot(rename(gram, kTwin, kThird), rename(gram, kShort, kThird), kThird);
  loop.set_next(x, x * kCoefficients[0] +
                       dot(gram * kCoefficients[1] + squared * kCoefficients[2], twin, kTwin));
  loop.finish();
  return loop.last(x);
}

using Method = OptimizerOptions::Kind;

Tensor times(const Tensor& x, double factor) { return factor == 1 ? x : x * factor; }

}  // namespace

bool Muon::takes(const Parameter& parameter) const {
  const Kind kind = parameter.use.kind;
  return kind == Kind::kMatrix || kind == Kind::kHeadMatrix ||
         (kind == Kind::kRouter && takes_routers);
}

Tensor Muon::direction(const Parameter& parameter, const Tensor& momentum) const {
  const WeightUse& use = parameter.use;
  const Shape& whole = momentum.shape();
  const Shape inputs = whole.ordered(use.inputs);
  const Shape outputs = whole.ordered(
      use.kind == Kind::kHeadMatrix && splits_heads ? Axes{use.outputs.back()} : use.outputs);
  const bool is_wide = inputs.elements() <= outputs.elements();
  const Shape& shorter = is_wide ? inputs : outputs;
  const Shape& longer = is_wide ? outputs : inputs;

  const Tensor matrices =
      merge_axes(merge_axes(momentum, shorter.axes(), kShort), longer.axes(), kLong);
  const Tensor turned =
      split_axis(split_axis(orthogonalized(matrices, epsilon), kShort, shorter), kLong, longer);
  const auto size = static_cast<double>(longer.elements());
  return turned * (consistent_rms ? std::sqrt(size) * *consistent_rms
                                  : std::sqrt(size / static_cast<double>(inputs.elements())));
}

Optimizer::Optimizer(OptimizerOptions options, const Parameters& parameters)
    : options_(std::move(options)) {
  const Setting<Strings>& mask = options_.decay_mask;
  for (const std::string& text : mask.value) {
    const NamePattern pattern(text, mask.cited);
    bool is_used = false;
    for (const Parameter& parameter : parameters) {
      const std::vector<bool> layers = pattern.matches(parameter);
      if (!any_of(layers)) continue;
      if (std::ranges::count(layers, false) > 0) {
        fail(
            "{}: '{}' matches {} in only some layers; write a pattern that treats all layers alike",
            mask.cited, excerpt(text), parameter.name);
      }
      undecayed_.insert(parameter.buffer());
      is_used = true;
    }
    if (!is_used) log_warning("adamw_mask: '{}' matches no parameter", excerpt(text));
  }
}

bool Optimizer::keeps(const Parameter& parameter, const std::string& group) const {
  return parameter.is_optimized() &&
         (group == "mu" || options_.kind != Method::kMuon || !options_.muon.takes(parameter));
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
  return options_.is_on_host ? to_device(kept) : kept;
}

Strings Optimizer::state_groups() const {
  return options_.kind == Method::kSgd ? Strings() : Strings{"mu", "nu"};
}

TensorType Optimizer::moment_type(const Parameter& parameter, const std::string& group) const {
  return {group == "mu" ? options_.mean_dtype : parameter.value.dtype(), parameter.value.shape()};
}

Tensor Optimizer::stored(const Tensor& moment) const {
  return options_.is_on_host ? to_host(moment) : moment;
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
  if (options_.kind == Method::kAdamPax) {
    const auto corrected = [&](double beta) {
      return beta * (1 - power(beta, count - 1)) / (1 - power(beta, count));
    };
    return {
        gradient_scale, corrected(options_.beta1), corrected(options_.beta2), scalar(1), scalar(1),
        learning_rate};
  }
  return {gradient_scale,
          scalar(options_.beta1),
          scalar(options_.beta2),
          1 / (1 - power(options_.beta1, count)),
          1 / (1 - power(options_.beta2, count)),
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
  const bool is_matrix = options_.muon.takes(parameter);
  const double beta = is_matrix ? options_.muon.beta : options_.beta1;
  const Tensor momentum = decayed("mu", beta, gradient) * (beta / (1 - power(beta, count + 1))) +
                          gradient * ((1 - beta) / (1 - power(beta, count)));
  const Tensor direction =
      is_matrix ? options_.muon.direction(parameter, momentum)
                : momentum / (sqrt(decayed("nu", options_.beta2, gradient * gradient) /
                                       (1 - power(options_.beta2, count)) +
                                   options_.adam.epsilon_root) +
                              options_.adam.epsilon);
  const double decay = undecayed_.contains(parameter.buffer()) ? 0
                       : is_matrix                             ? options_.muon.weight_decay
                                                               : options_.adam.weight_decay;
  const Tensor old = widened(parameter.value);
  result.updates[parameter.buffer()] =
      convert(old - (old * decay + times(direction, parameter.unit)) * result.learning_rate,
              parameter.value.dtype());
}

Tensor Optimizer::step_with_adam(const Parameter& parameter, const Tensor& gradient,
                                 AdamScalars scalars, OptimizerStep& result) const {
  AdamConstants constants = options_.adam;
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
  const Tensor scale = options_.clipping_threshold > 0
                           ? options_.clipping_threshold /
                                 maximum(result.raw_gradient_norm, options_.clipping_threshold)
                           : scalar(1);
  result.gradient_norm = result.raw_gradient_norm * scale;
  result.learning_rate = options_.schedule.learning_rate(step);
  const AdamScalars scalars = adam_scalars(step, scale, result.learning_rate);

  Tensor parameter_squares = scalar(0);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (!parameter.is_optimized()) continue;
    Tensor& updated = result.updates[parameter.buffer()];
    Tensor squares;
    if (options_.kind == Method::kMuon) {
      step_with_muon(parameter, masked[i] * times(scale, parameter.unit), step, result);
    } else if (options_.kind == Method::kSgd) {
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
