#pragma once

#include "weft/models/decoder.h"
#include "weft/train/batch_input.h"

namespace weft {

// What training minimizes, and what it reports and updates beside. Each term of a pass is its share
// of the step's, so passes simply add up.
class Objective {
 public:
  static constexpr const char* kLoss = "metrics/loss";

  Objective(const Config& config, const ModelOptions& model);

  // `batch` is the pass's part of `step`, and the weights of `step` add up to 1.
  NamedTensors training_terms(const DecoderOutputs& out, const BatchTensors& batch,
                              const BatchTensors& step) const;

  // From the terms' sums over a step, its metrics and the routers' new biases, by buffer name.
  NamedTensors conclusions(const NamedTensors& sums, const Parameters& parameters) const;

  NamedTensors evaluation_metrics(const DecoderOutputs& out, const BatchTensors& batch) const;

 private:
  NamedTensors language_terms(const DecoderOutputs& out, const BatchTensors& batch) const;
  Tensor prediction_loss(const DecoderOutputs& out, const BatchTensors& batch,
                         const BatchTensors& step) const;

  CrossEntropyOptions cross_entropy_;
  double balance_weight_;
  double bias_rate_;
  double prediction_weight_;
  int64_t evaluated_depth_;
};

}  // namespace weft
