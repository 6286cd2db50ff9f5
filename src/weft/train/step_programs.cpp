#include "weft/train/step_programs.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/ops.h"
#include "weft/graph/quantized.h"
#include "weft/nn/adapters.h"
#include "weft/nn/axes.h"
#include "weft/nn/layers.h"
#include "weft/quant/quantize.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

constexpr Axis kPasses{"passes"};

// A whole tensor that stands for what the devices hold as `part`.
Tensor whole_of(Partitioner& partitioner, const Tensor& part, const Shape& shape,
                const Layout& layout) {
  Tensor whole = input("", {part.dtype(), shape});
  partitioner.bind(whole, part, layout);
  return whole;
}

std::vector<Tensor*> tensors_of(BatchTensors& batch) {
  std::vector<Tensor*> all = {&batch.inputs, &batch.places.segments, &batch.places.positions,
                              &batch.targets, &batch.weights};
  if (batch.images) all.insert(all.end(), {&batch.images->pixels, &batch.images->places});
  for (auto& [name, field] : batch.fields) all.push_back(&field);
  return all;
}

// Merging narrow weights, or fetching them ahead, would widen them all at once.
Target for_weights_of(const StepOptions& options, Target target) {
  if (!options.frozen_format) return target;
  target.merges_projections = false;
  target.prefetches_gathers = false;
  target.buckets_collectives = false;
  return target;
}

// A snapshot shares whatever is frozen.
bool is_in_snapshot(const Parameter& parameter) {
  return !parameter.is_frozen() && !parameter.is_history();
}

// All of a step's models read the tokens in one order.
ModelTraits joint_traits(const StepOptions& options, const std::vector<FrozenModel>& others) {
  ModelTraits traits = traits_of(options.model, options.row_length);
  for (const FrozenModel& other : others) {
    if (other.weights == nullptr) continue;
    traits.needs_token_order |=
        traits_of(other.weights->layout().model, options.row_length).needs_token_order;
  }
  return traits;
}

// Ends the loop, and gives each term's sum over its iterations; or of ranges, the largest.
Tensors finish_summing(Loop& loop, Tensors terms) {
  for (Tensor& term : terms) {
    const Tensor total = loop.carry(zeros({DType::kFloat32, term.shape()}));
    loop.set_next(total,
                  term.shape().has(kRangedTensors.axis) ? maximum(total, term) : total + term);
    term = total;
  }
  loop.finish();
  for (Tensor& total : terms) total = loop.last(total);
  return terms;
}

Tensor settled(const OwedSum& sum, const Shape& whole, Layout from, const Layout& to,
               const Mesh& mesh) {
  if (sum.partial == 0) return sum.part;
  from.partial = sum.partial;
  return convert(reshard(convert(sum.part, sum.dtype), whole, std::move(from), to, mesh),
                 sum.part.dtype());
}

}  // namespace

StepPrograms::StepPrograms(StepOptions options, const Target& target)
    : options_(std::move(options)),
      frozen_(options_.objective->frozen_models()),
      parameters_(parameters_of(model())),
      optimizer_(options_.optimizer, parameters_),
      traits_(joint_traits(options_, frozen_)),
      sharding_(options_.sharding, for_weights_of(options_, target), traits_),
      evaluation_sharding_(options_.evaluation_sharding, sharding_.target(), traits_),
      layout_(lay_out_weights()),
      training_batch_("batch/", sharding_, model().vision, options_.objective->fields()),
      evaluation_batch_("eval_batch/", evaluation_sharding_, model().vision,
                        options_.objective->fields()) {
  placement().check_tolerance();
}

WeightLayout StepPrograms::lay_out_weights() const {
  Strings groups = optimizer_.state_groups();
  Strings absent = optimizer_.absent_state(parameters_);
  for (const FrozenModel& frozen : frozen_) {
    if (frozen.weights != nullptr) {
      const WeightLayout& other = frozen.weights->layout();
      if (other.placement.sharding().mesh().to_string() != mesh().to_string() ||
          !other.matrices.packed().empty() || !other.placement.host_buffers().empty())
        fail("the model '{}' must lie unpacked on the devices of the trained model's mesh",
             frozen.name);
      continue;
    }
    groups.push_back(frozen.name);
    for (const Parameter& parameter : parameters_) {
      if (!is_in_snapshot(parameter)) absent.push_back(parameter.buffer(frozen.name));
    }
  }
  const Placement places(sharding_, parameters_, groups, absent);
  const auto frozen_format = [&, wanted = options_.frozen_format](const Parameter& parameter) {
    const bool is_narrow = wanted && parameter.is_frozen() &&
                           parameter.use.kind != WeightUse::Kind::kTable &&
                           is_scaled(format_for(parameter, *wanted));
    return is_narrow ? std::optional(format_for(parameter, *wanted)) : std::nullopt;
  };
  return {model(), places,
          PackedWeights(places, frozen_format, options_.compile.allows_bfloat16_matmuls)};
}

BufferLayouts StepPrograms::layouts() const {
  BufferLayouts all = placement().layouts();
  training_batch_.add_layouts(all);
  evaluation_batch_.add_layouts(all);
  for (const auto& [name, weights] : frozen_) {
    if (weights == nullptr) continue;
    const Placement& other = weights->layout().placement;
    for (const Parameter& parameter : other.parameters())
      all[parameter.buffer(name)] = other.layouts().at(parameter.buffer());
  }
  return all;
}

FrozenForward StepPrograms::frozen_forward(const Parameters& own) const {
  // A program has one input for each buffer, however often it runs a model.
  std::map<std::string, std::pair<const ModelOptions*, NamedTensors>> models;
  const auto unchanging = [](const Parameter& parameter) {
    return parameter.is_frozen() && !parameter.is_history() ? parameter.value
                                                            : stop_gradient(parameter.value);
  };
  for (const auto& [name, weights] : frozen_) {
    const WeightLayout& layout = weights == nullptr ? layout_ : weights->layout();
    auto& [options, values] = models[name];
    options = &layout.model;
    for (const Parameter& parameter : weights == nullptr ? own : layout.placement.parameters()) {
      values[parameter.buffer()] = weights != nullptr || is_in_snapshot(parameter)
                                       ? input(parameter.buffer(name), parameter.value.type())
                                       : unchanging(parameter);
    }
  }
  models[kParameterGroup].first = &model();
  for (const Parameter& parameter : own)
    models[kParameterGroup].second[parameter.buffer()] = unchanging(parameter);
  return [models = std::move(models)](const std::string& name, const BatchTensors& batch) {
    const auto& [options, values] = models.at(name);
    DecoderInputs given = {batch.inputs, batch.places};
    if (options->vision) given.images = batch.images;
    given.weights = values;
    return trace_decoder(*options, given);
  };
}

std::map<std::string, DecoderOutputs> StepPrograms::frozen_outputs(
    const FrozenForward& forward, const BatchTensors& batch) const {
  std::map<std::string, DecoderOutputs> outputs;
  for (const FrozenModel& frozen : frozen_) outputs[frozen.name] = forward(frozen.name, batch);
  return outputs;
}

Program StepPrograms::finished(Partitioner& partitioner, NamedTensors outputs,
                               const NamedTensors& metrics, const char* name) const {
  for (const auto& [metric, value] : metrics) {
    if (value.shape().rank() > 0) fail("the metric '{}' is not a scalar", metric);
    outputs[std::string(kMetrics) + metric] = value;
  }
  return layout_.reading(partitioner.program(outputs)).named(name);
}

// The model is sharded first, and each device's graph is then differentiated, so the backward pass
// gets its communication from the transposes of the collectives.
StepPrograms::Pass StepPrograms::gradients(Partitioner& partitioner, const BatchTensors& batch,
                                           const RematPolicy& remat, const Tensor& step_key) const {
  const Layout& rows = training_batch_.layout();
  BatchTensors part = batch;
  std::optional<Loop> passes;
  if (options_.accumulation_steps > 1) {
    std::vector<Shape> shapes;
    for (Tensor* array : tensors_of(part)) {
      shapes.push_back(array->shape().without({kPasses}));
      *array = partitioner.part(*array, rows);
    }
    passes.emplace(kPasses(options_.accumulation_steps));
    auto shape = shapes.begin();
    for (Tensor* array : tensors_of(part))
      *array = whole_of(partitioner, passes->slice(*array), *shape++, rows);
  }
  const Dropout dropout = {options_.dropout_rate,
                           fold_in(step_key, passes ? passes->index() : scalar(0, DType::kInt32)),
                           options_.adapter_dropout_rate};
  const DecoderOutputs out =
      trace_decoder(model(), {part.inputs, part.places, std::nullopt, remat, dropout, part.images});

  Pass pass = {out.variables.parameters};
  {
    const FrozenForward forward = frozen_forward(pass.parameters);
    const auto frozen = frozen_outputs(forward, part);
    const LossInputs in = {out, frozen, part, &batch, options_.vocab_tiles, forward};
    const AttributedTo source("loss");
    pass.terms = options_.objective->loss(in);
    options_.auxiliary_losses.add_to(pass.terms, in);
  }
  std::vector<Tensor*> named = {&pass.terms.at(metric::kLoss)};
  for (auto& [name, term] : pass.terms) {
    if (name != metric::kLoss) named.push_back(&term);
  }
  // The experts' loads go before the scalars, which can then share an all-reduce.
  std::stable_partition(named.begin() + 1, named.end(),
                        [](const Tensor* term) { return term->shape().rank() > 0; });
  Tensors losses;
  for (const Tensor* term : named) losses.push_back(*term);
  partitioner.partition(losses);
  for (Tensor& loss : losses) loss = partitioner.part(loss, {});
  Tensors weights;
  for (const Parameter& parameter : pass.parameters) {
    if (!parameter.is_frozen())
      weights.push_back(partitioner.part(parameter.value, partitioner.layout_of(parameter.value)));
  }
  const ValueAndGradients own = value_and_gradients(losses, weights);

  Tensors terms = own.gradients;
  terms.insert(terms.end(), own.outputs.begin(), own.outputs.end());
  std::vector<OwedSum> sums;
  for (const Tensor& term : terms) sums.push_back({term, 0, term.dtype()});
  if (passes) sums = with_deferred_all_reduces(finish_summing(*passes, terms), layouts(), mesh());
  auto sum = sums.begin();
  for (const Parameter& parameter : pass.parameters) {
    Tensor& gradient = pass.gradients.emplace_back();
    if (parameter.is_frozen()) continue;
    const Shape& shape = parameter.value.shape();
    const Layout layout = partitioner.layout_of(parameter.value);
    // With ZeRO-1, what is still owed is a reduce-scatter.
    const auto moments = placement().layouts().find(parameter.buffer("mu"));
    const Layout wanted =
        sum->partial != 0 && moments != placement().layouts().end() ? moments->second : layout;
    const Tensor total = settled(*sum++, shape, layout, wanted, mesh());
    gradient =
        whole_of(partitioner,
                 convert(total, parameter.is_history() ? DType::kFloat32 : options_.gradient_dtype),
                 shape, wanted);
  }
  for (Tensor* total : named) {
    const Shape shape = total->shape();
    *total = whole_of(partitioner, settled(*sum++, shape, {}, {}, mesh()), shape, {});
  }
  return pass;
}

Program StepPrograms::magnitude_initialization() const {
  NamedTensors values;
  for (const Parameter& magnitude : parameters_) {
    if (!magnitude.name.ends_with(kAdapterMagnitude)) continue;
    const Parameter& weight = *std::ranges::find_if(parameters_, [&](const Parameter& one) {
      return one.name == adapted_name(magnitude.name) && one.first_layer == magnitude.first_layer;
    });
    values[magnitude.buffer()] =
        initial_magnitude(magnitude, weight, layout_.matrices.packed().contains(weight.buffer()));
  }
  return layout_.program(values).named("initialize_magnitudes");
}

Program StepPrograms::training(int64_t rows, const RematPolicy& remat) const {
  const Tensor step = input(kStep, {DType::kInt32, {}});
  const Shape tokens = {kBatch(rows), kLength(options_.row_length)};
  const int64_t passes = options_.accumulation_steps;
  BatchTensors batch =
      training_batch_.tensors(passes > 1 ? Shape{kPasses(passes)} + tokens : tokens);
  // Dividing by the whole step's count gives every token the same weight, whatever its microbatch
  // or device.
  batch.weights = batch.weights / to_float(maximum(batch.scored_tokens, 1));

  Partitioner devices(sharding_);
  devices.lay_out_buffers(layouts());
  Pass pass = gradients(devices, batch, remat,
                        fold_in(fold_in(random_key(options_.seed), "dropout"), step));
  const OptimizerStep update = optimizer_.step(pass.parameters, pass.gradients, step);
  NamedTensors outputs = update.updates;
  outputs.merge(options_.auxiliary_losses.finalize(pass.terms, pass.parameters));
  for (size_t i = 0; i < pass.parameters.size(); ++i) {
    if (const Parameter& ranges = pass.parameters[i]; ranges.is_history())
      outputs[ranges.buffer()] = advanced_history(ranges.value, pass.gradients[i]);
  }
  pass.terms.insert({{metric::kCount, options_.objective->count(batch)},
                     {metric::kLearningRate, update.learning_rate},
                     {metric::kRawGradientNorm, update.raw_gradient_norm},
                     {metric::kGradientNorm, update.gradient_norm},
                     {metric::kParameterNorm, update.parameter_norm}});
  return finished(devices, outputs, pass.terms, kTrainStep);
}

Program StepPrograms::evaluation(int64_t rows) const {
  const BatchTensors batch =
      evaluation_batch_.tensors({kBatch(rows), kLength(options_.row_length)});
  const DecoderOutputs out =
      trace_decoder(model(), {batch.inputs, batch.places, std::nullopt, {}, {}, batch.images});
  const FrozenForward forward = frozen_forward(out.variables.parameters);
  const auto frozen = frozen_outputs(forward, batch);
  const LossInputs in = {out, frozen, batch, nullptr, options_.vocab_tiles, forward};
  NamedTensors sums = options_.objective->loss(in);
  options_.auxiliary_losses.add_acceptance(sums, in);
  sums[metric::kCount] = options_.objective->count(batch);
  Partitioner devices(evaluation_sharding_);
  devices.lay_out_buffers(layouts());
  return finished(devices, {}, sums, "eval_step");
}

}  // namespace weft
