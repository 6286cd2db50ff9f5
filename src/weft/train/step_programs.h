#pragma once

#include "weft/shard/layer_schedule.h"
#include "weft/shard/partitioner.h"
#include "weft/train/step_options.h"

namespace weft {

// Builds the programs that each device runs in training, and knows their buffers.
class StepPrograms {
 public:
  static constexpr const char* kStep = "step";
  static constexpr std::string_view kMetrics = "metrics/";  // Their buffers' names start so.

  explicit StepPrograms(StepOptions options, const Target& target = {});
  StepPrograms(const StepPrograms&) = delete;

  const StepOptions& options() const { return options_; }
  const Target& target() const { return sharding_.target(); }
  const ModelOptions& model() const { return options_.model; }
  const Mesh& mesh() const { return sharding_.mesh(); }
  const WeightLayout& weight_layout() const { return layout_; }
  // Of the parameters, the optimizer's state and the snapshots.
  const Placement& placement() const { return layout_.placement; }
  const std::vector<FrozenModel>& frozen_models() const { return frozen_; }
  const BatchInput& training_batch() const { return training_batch_; }
  const BatchInput& evaluation_batch() const { return evaluation_batch_; }

  Program optimizer_initialization() const {
    return layout_.program(optimizer_.initial_state(parameters_));
  }
  // DoRA's, from the weights as they are.
  Program magnitude_initialization() const;
  // `rows` is the size of a microbatch, on all devices together.
  Program training(int64_t rows, const RematPolicy& remat) const;
  Program evaluation(int64_t rows) const;

 private:
  // What a step's forward and backward passes give.
  struct Pass {
    Parameters parameters;
    NamedTensors terms;  // The objective's and the auxiliary losses'.
    Tensors gradients;
  };

  WeightLayout lay_out_weights() const;
  BufferLayouts layouts() const;
  FrozenForward frozen_forward(const Parameters& own) const;
  std::map<std::string, DecoderOutputs> frozen_outputs(const FrozenForward& forward,
                                                       const BatchTensors& batch) const;
  Program finished(Partitioner& partitioner, NamedTensors outputs, const NamedTensors& metrics,
                   const char* name) const;
  Pass gradients(Partitioner& partitioner, const BatchTensors& batch, const RematPolicy& remat,
                 const Tensor& step_key) const;

  StepOptions options_;
  std::vector<FrozenModel> frozen_;
  Parameters parameters_;
  Optimizer optimizer_;
  ModelTraits traits_;
  Sharding sharding_;
  Sharding evaluation_sharding_;
  WeightLayout layout_;
  BatchInput training_batch_;
  BatchInput evaluation_batch_;
};

}  // namespace weft
