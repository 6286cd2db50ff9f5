#pragma once

#include "weft/backend/backend.h"
#include "weft/data/batch.h"
#include "weft/metrics/metrics.h"
#include "weft/models/decoder.h"
#include "weft/optim/optimizer.h"

namespace weft {

// Builds the programs of a training step and of an evaluation step, and knows their buffers.
class StepPrograms {
 public:
  explicit StepPrograms(const Config& config);

  const ModelOptions& model() const { return model_; }
  const Parameters& parameters() const { return parameters_; }
  std::vector<TensorSlot> optimizer_slots() const;
  int64_t accumulation_steps() const { return accumulation_steps_; }

  // `rows` is the size of one forward pass.
  Program training(int64_t rows, const RematPolicy& remat) const;
  Program evaluation(int64_t rows) const;

  static void feed_training(const Buffers& buffers, const Batch& batch, int64_t step);
  static void feed_evaluation(const Buffers& buffers, const Batch& batch);
  static StepMetrics training_metrics(const Buffers& buffers);
  static EvalMetrics evaluation_metrics(const Buffers& buffers);
  // Whether a buffer's shape depends on the training batch's.
  static bool holds_training_batch(const std::string& buffer);

 private:
  ModelOptions model_;
  Parameters parameters_;
  Optimizer optimizer_;
  CrossEntropyOptions loss_;
  int64_t length_;
  int64_t accumulation_steps_;
  double dropout_rate_;
  int64_t seed_;
};

}  // namespace weft
