#pragma once

#include "weft/checkpoint/packed_weights.h"
#include "weft/metrics/metrics.h"
#include "weft/models/decoder.h"
#include "weft/optim/optimizer.h"
#include "weft/shard/layer_schedule.h"
#include "weft/shard/partitioner.h"
#include "weft/shard/placement.h"
#include "weft/train/batch_input.h"
#include "weft/train/objective.h"

namespace weft {

// Builds the programs that each device runs in training, and knows their buffers.
class StepPrograms {
 public:
  explicit StepPrograms(const Config& config, const Target& target = {});
  StepPrograms(const StepPrograms&) = delete;

  const Target& target() const { return sharding_.target(); }
  const ModelOptions& model() const { return model_; }
  const Parameters& parameters() const { return parameters_; }
  const Mesh& mesh() const { return sharding_.mesh(); }
  const Placement& placement() const { return placement_; }
  const BatchInput& training_batch() const { return training_batch_; }
  const BatchInput& evaluation_batch() const { return evaluation_batch_; }
  // The frozen matrices that lora.lora_weight_qtype narrows.
  const PackedWeights& narrow_weights() const { return narrow_; }
  int64_t accumulation_steps() const { return accumulation_steps_; }

  Program initialization() const;
  Program adapter_initialization() const;
  // DoRA's, from the weights as they are.
  Program magnitude_initialization() const;
  // Copies what DPO will change into its reference.
  Program reference_initialization() const;
  // `rows` is the size of one forward pass, on all devices together.
  Program training(int64_t rows, const RematPolicy& remat) const;
  Program evaluation(int64_t rows) const;

  static void feed_step(const Buffers& buffers, int devices, int64_t step);
  static StepMetrics training_metrics(const Buffers& buffers);
  // Starts reading them. The result waits for that step alone, whatever has been run since.
  static std::function<StepMetrics()> promised_metrics(const Buffers& buffers);
  static EvalMetrics evaluation_metrics(const Buffers& buffers);

 private:
  // What a step's forward and backward passes give.
  struct Pass {
    Parameters parameters;
    NamedTensors terms;  // The objective's.
    Tensors gradients;
  };

  Partitioner partitioner(bool evaluates = false) const;
  DecoderOutputs forward(const BatchTensors& batch, const RematPolicy& remat,
                         const Dropout& dropout) const;
  // Nothing without DPO.
  std::optional<DecoderOutputs> reference_forward(const BatchTensors& batch,
                                                  const Parameters& own) const;
  Program finished(Partitioner& partitioner, const NamedTensors& outputs, const char* name) const;
  Program offloaded(const Program& program) const;
  Pass gradients(Partitioner& partitioner, const BatchTensors& batch, const RematPolicy& remat,
                 const Tensor& step_key) const;

  ModelOptions model_;
  Parameters parameters_;
  Optimizer optimizer_;
  Sharding sharding_;
  Sharding evaluation_sharding_;
  Placement placement_;
  PackedWeights narrow_;
  BatchInput training_batch_;
  BatchInput evaluation_batch_;
  Objective objective_;
  int64_t length_;
  int64_t accumulation_steps_;
  double dropout_rate_;
  double adapter_dropout_rate_;
  int64_t seed_;
  DType gradient_dtype_;
};

}  // namespace weft
