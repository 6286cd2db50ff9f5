#include "weft/train/step_programs.h"

#include "weft/graph/autodiff.h"
#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

constexpr Axis kMicrobatch{"microbatch"};
constexpr const char* kTrainBatch = "batch/";
constexpr const char* kEvalBatch = "eval_batch/";

struct BatchTensors {
  Tensor inputs;
  TokenPlaces places;
  Tensor targets;
  Tensor weights;
};

// Also gives the number of scored tokens.
std::pair<BatchTensors, Tensor> batch_inputs(const std::string& prefix, const Shape& shape) {
  const auto array = [&](const char* name) { return input(prefix + name, {DType::kInt32, shape}); };
  const Tensor is_scored = logical_not(equal(array("target_segments"), 0));
  return {{array("inputs"),
           {array("segments"), array("positions")},
           array("targets"),
           to_float(is_scored)},
          sum_all(is_scored)};
}

void feed(const Buffers& buffers, const std::string& prefix, const Batch& batch) {
  const auto assign = [&](const char* name, const std::vector<int32_t>& values) {
    // A model without attention reads no segments or positions.
    if (buffers.contains(prefix + name)) buffers.at(prefix + name)->assign(values);
  };
  assign("inputs", batch.inputs);
  assign("positions", batch.positions);
  assign("segments", batch.segments);
  assign("targets", batch.targets);
  assign("target_segments", batch.target_segments);
}

template <typename T = float>
T metric(const Buffers& buffers, const std::string& name) {
  return buffers.at("metrics/" + name)->values<T>()[0];
}

struct Pass {
  Parameters parameters;
  Tensors losses;  // The loss, and the z-loss within it.
  Tensors gradients;
};

Pass forward(const ModelOptions& model, const CrossEntropyOptions& options,
             const BatchTensors& batch, const RematPolicy& remat, const Dropout& dropout) {
  const DecoderOutputs out =
      trace_decoder(model, {batch.inputs, batch.places, std::nullopt, remat, dropout});
  const CrossEntropyLoss loss =
      cross_entropy(out.hidden, out.projection, kEmbed, batch.targets, batch.weights, options);
  return {out.variables.parameters, {loss.loss, loss.z_loss}};
}

Pass with_gradients(Pass pass) {
  Tensors values;
  for (const Parameter& parameter : pass.parameters) values.push_back(parameter.value);
  ValueAndGradients result = value_and_gradients(pass.losses, values);
  return {std::move(pass.parameters), std::move(result.outputs), std::move(result.gradients)};
}

using MicrobatchPass = std::function<Pass(const BatchTensors&, const Tensor& index)>;

Pass accumulate(const BatchTensors& all, const MicrobatchPass& run) {
  Loop loop(all.inputs.shape().dim(kMicrobatch));
  Pass pass = run({loop.slice(all.inputs),
                   {loop.slice(all.places.segments), loop.slice(all.places.positions)},
                   loop.slice(all.targets),
                   loop.slice(all.weights)},
                  loop.index());
  for (Tensors* terms : {&pass.losses, &pass.gradients}) {
    for (Tensor& term : *terms) {
      const Tensor total = loop.carry(zeros(term.type()));
      loop.set_next(total, total + term);
      term = total;
    }
  }
  loop.finish();
  for (Tensors* totals : {&pass.losses, &pass.gradients}) {
    for (Tensor& total : *totals) total = loop.last(total);
  }
  return pass;
}

}  // namespace

StepPrograms::StepPrograms(const Config& config)
    : model_(ModelOptions::from(config)),
      parameters_(parameters_of(model_)),
      optimizer_(config, parameters_),
      loss_{static_cast<float>(config.real("z_loss_multiplier")),
            config.integer("num_vocab_tiling")},
      length_(config.integer("max_target_length")),
      accumulation_steps_(config.integer("gradient_accumulation_steps")),
      dropout_rate_(config.flag("enable_dropout") ? config.real("dropout_rate") : 0),
      seed_(config.integer("init_weights_seed")) {}

std::vector<TensorSlot> StepPrograms::optimizer_slots() const {
  std::vector<TensorSlot> slots;
  for (const std::string& group : optimizer_.state_groups()) {
    for (TensorSlot& slot : slots_of(parameters_, group)) slots.push_back(std::move(slot));
  }
  return slots;
}

Program StepPrograms::training(int64_t rows, const RematPolicy& remat) const {
  const Tensor step = input("step", {DType::kInt32, {}});
  const Tensor step_key = fold_in(fold_in(random_key(seed_), "dropout"), step);
  const Shape tokens = {kBatch(rows), kLength(length_)};
  const bool accumulates = accumulation_steps_ > 1;
  auto [batch, scored] = batch_inputs(
      kTrainBatch, accumulates ? Shape{kMicrobatch(accumulation_steps_)} + tokens : tokens);
  // Dividing by the whole step's count gives every token the same weight, whatever its microbatch.
  batch.weights = batch.weights / to_float(maximum(scored, 1));

  const MicrobatchPass run = [&](const BatchTensors& part, const Tensor& index) {
    return with_gradients(
        forward(model_, loss_, part, remat, {dropout_rate_, fold_in(step_key, index)}));
  };
  const Pass pass = accumulates ? accumulate(batch, run) : run(batch, scalar(0, DType::kInt32));
  const OptimizerStep update = optimizer_.step(pass.parameters, pass.gradients, step);

  NamedTensors outputs = update.updates;
  outputs.insert({{"metrics/loss", pass.losses[0]},
                  {"metrics/z_loss", pass.losses[1]},
                  {"metrics/scored_tokens", scored},
                  {"metrics/learning_rate", update.learning_rate},
                  {"metrics/raw_gradient_norm", update.raw_gradient_norm},
                  {"metrics/gradient_norm", update.gradient_norm},
                  {"metrics/parameter_norm", update.parameter_norm}});
  return Program(outputs);
}

Program StepPrograms::evaluation(int64_t rows) const {
  const auto [batch, scored] = batch_inputs(kEvalBatch, {kBatch(rows), kLength(length_)});
  const Pass pass = forward(model_, loss_, batch, {}, {});
  return Program({{"metrics/loss", pass.losses[0]},
                  {"metrics/z_loss", pass.losses[1]},
                  {"metrics/scored_tokens", scored}});
}

void StepPrograms::feed_training(const Buffers& buffers, const Batch& batch, int64_t step) {
  feed(buffers, kTrainBatch, batch);
  buffers.at("step")->assign(std::vector{static_cast<int32_t>(step)});
}

void StepPrograms::feed_evaluation(const Buffers& buffers, const Batch& batch) {
  feed(buffers, kEvalBatch, batch);
}

StepMetrics StepPrograms::training_metrics(const Buffers& buffers) {
  return {metric(buffers, "loss"),
          metric(buffers, "z_loss"),
          metric<int32_t>(buffers, "scored_tokens"),
          metric(buffers, "learning_rate"),
          metric(buffers, "raw_gradient_norm"),
          metric(buffers, "gradient_norm"),
          metric(buffers, "parameter_norm")};
}

EvalMetrics StepPrograms::evaluation_metrics(const Buffers& buffers) {
  return {metric(buffers, "loss"), metric(buffers, "z_loss"),
          metric<int32_t>(buffers, "scored_tokens")};
}

bool StepPrograms::holds_training_batch(const std::string& buffer) {
  return buffer.starts_with(kTrainBatch);
}

}  // namespace weft
