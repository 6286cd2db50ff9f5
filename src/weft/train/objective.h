#pragma once

#include "weft/models/decoder.h"
#include "weft/train/batch_input.h"
#include "weft/train/preference.h"

namespace weft {

// What training minimizes, and what it reports and updates beside. Each term of a pass is its share
// of the step's, so passes simply add up.
class Objective {
 public:
  static constexpr const char* kLoss = "metrics/loss";

  Objective(const Config& config, const ModelOptions& model);

  // What the loss is a mean over: so many scored tokens, or else the batch's pairs of answers.
  Tensor count(const BatchTensors& batch, const Tensor& scored_tokens) const;

  // `batch` is the pass's part of `step`, and the weights of `step` add up to 1. DPO takes the
  // outputs of its reference too.
  NamedTensors training_terms(const DecoderOutputs& out, const BatchTensors& batch,
                              const BatchTensors& step,
                              const std::optional<DecoderOutputs>& reference = {}) const;

  // From the terms' sums over a step, its metrics and the routers' new biases, by buffer name.
  NamedTensors conclusions(const NamedTensors& sums, const Parameters& parameters) const;

  NamedTensors evaluation_metrics(const DecoderOutputs& out, const BatchTensors& batch,
                                  const std::optional<DecoderOutputs>& reference = {}) const;

 private:
  NamedTensors language_terms(const DecoderOutputs& out, const BatchTensors& batch) const;
  NamedTensors preference_terms(const DecoderOutputs& out, const DecoderOutputs& reference,
                                const BatchTensors& batch, const Tensor& weight) const;
  Tensor prediction_loss(const DecoderOutputs& out, const BatchTensors& batch,
                         const BatchTensors& step) const;

  CrossEntropyOptions cross_entropy_;
  std::optional<Preference> preference_;
  double balance_weight_;
  double bias_rate_;
  double prediction_weight_;
  int64_t evaluated_depth_;
};

}  // namespace weft
