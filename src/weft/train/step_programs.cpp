#include "weft/train/step_programs.h"

#include <cstring>

#include "weft/base/error.h"
#include "weft/config/adapter_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/named_meshes.h"
#include "weft/graph/autodiff.h"
#include "weft/graph/ops.h"
#include "weft/graph/quantized.h"
#include "weft/job/options/model.h"
#include "weft/job/options/optimizer.h"
#include "weft/job/options/sharding.h"
#include "weft/nn/adapters.h"
#include "weft/nn/axes.h"
#include "weft/nn/rounded_product.h"
#include "weft/quant/quantize.h"
#include "weft/shard/deferred_sums.h"
#include "weft/shard/offload/offload.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

constexpr Axis kPasses{"passes"};

template <typename T = float>
std::function<T()> metric(const Buffers& buffers, const std::string& name) {
  if (!buffers.contains("metrics/" + name)) return [] { return T{0}; };  // This model has none.
  return [promise = buffers.at("metrics/" + name)->read_later(0)] {
    T value;
    std::memcpy(&value, promise().data(), sizeof value);
    return value;
  };
}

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
  return all;
}

std::optional<NumberFormat> frozen_format(const Config& config) {
  const std::string key = "lora.lora_weight_qtype";
  if (!config.flag("lora.enable_lora") || config.is_null(key) || config.text(key).empty())
    return std::nullopt;
  return config.text(key) == "int8" ? NumberFormat::kInt8 : NumberFormat::kInt4;
}

// Merging narrow weights, or fetching them ahead, would widen them all at once.
Target for_weights_of(const Config& config, Target target) {
  if (!frozen_format(config)) return target;
  target.merges_projections = false;
  target.prefetches_gathers = false;
  target.buckets_collectives = false;
  return target;
}

// DPO's reference shares whatever is frozen.
bool is_in_reference(const Parameter& parameter) {
  return !parameter.is_frozen() && !parameter.is_history();
}

Placement placement_of(const Config& config, const Sharding& sharding, const Parameters& parameters,
                       const Optimizer& optimizer) {
  Strings groups = optimizer.state_groups();
  Strings absent = optimizer.absent_state(parameters);
  if (config.flag("use_dpo")) groups.emplace_back(kReferenceGroup);
  for (const Parameter& parameter : parameters) {
    if (!is_in_reference(parameter)) absent.push_back(parameter.buffer(kReferenceGroup));
  }
  return {sharding, parameters, groups, absent};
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

StepPrograms::StepPrograms(const Config& config, const Target& target)
    : model_(tuned_model_options(config, target)),
      parameters_(parameters_of(model_)),
      optimizer_(optimizer_options(config, target), parameters_),
      sharding_(sharding_options(config), for_weights_of(config, target),
                traits_of(model_, row_length(config))),
      evaluation_sharding_(sharding_options(with_evaluation_rules(config)), sharding_.target(),
                           traits_of(model_, row_length(config))),
      placement_(placement_of(config, sharding_, parameters_, optimizer_)),
      narrow_(sharding_, placement_.layouts(), parameters_,
              [wanted = frozen_format(config)](const Parameter& parameter) {
                const bool is_narrow = wanted && parameter.is_frozen() &&
                                       parameter.use.kind != WeightUse::Kind::kTable &&
                                       is_scaled(format_for(parameter, *wanted));
                return is_narrow ? std::optional(format_for(parameter, *wanted)) : std::nullopt;
              }),
      training_batch_("batch/", sharding_, model_.vision),
      evaluation_batch_("eval_batch/", evaluation_sharding_, model_.vision),
      objective_(config, model_),
      length_(row_length(config)),
      accumulation_steps_(config.integer("gradient_accumulation_steps")),
      dropout_rate_(config.flag("enable_dropout") ? config.real("dropout_rate") : 0),
      adapter_dropout_rate_(adapter_dropout_rate(config)),
      seed_(config.integer("init_weights_seed")),
      gradient_dtype_(dtype_of(config, "grad_dtype", target)) {
  check_length(config);
  placement_.check_tolerance();
}

Partitioner StepPrograms::partitioner(bool evaluates) const {
  BufferLayouts layouts = placement_.layouts();
  training_batch_.add_layouts(layouts);
  evaluation_batch_.add_layouts(layouts);
  Partitioner result(evaluates ? evaluation_sharding_ : sharding_);
  result.lay_out_buffers(std::move(layouts));
  return result;
}

DecoderOutputs StepPrograms::forward(const BatchTensors& batch, const RematPolicy& remat,
                                     const Dropout& dropout) const {
  return trace_decoder(model_,
                       {batch.inputs, batch.places, std::nullopt, remat, dropout, batch.images});
}

std::optional<DecoderOutputs> StepPrograms::reference_forward(const BatchTensors& batch,
                                                              const Parameters& own) const {
  if (!model_.tuning.keeps_reference) return std::nullopt;
  DecoderInputs inputs = {batch.inputs, batch.places};
  for (const Parameter& parameter : own) {
    inputs.weights[parameter.buffer()] =
        is_in_reference(parameter)
            ? input(parameter.buffer(kReferenceGroup), parameter.value.type())
        : parameter.is_history() ? stop_gradient(parameter.value)
                                 : parameter.value;
  }
  return trace_decoder(model_, inputs);
}

Program StepPrograms::finished(Partitioner& partitioner, const NamedTensors& outputs,
                               const char* name) const {
  Program program = partitioner.program(outputs);
  if (!narrow_.packed().empty()) program = with_packed_inputs(program, narrow_.packed());
  return offloaded(program).named(name);
}

Program StepPrograms::offloaded(const Program& program) const {
  return with_host_buffers(program, placement_.host_buffers());
}

// The model is sharded first, and each device's graph is then differentiated, so the backward pass
// gets its communication from the transposes of the collectives.
StepPrograms::Pass StepPrograms::gradients(Partitioner& partitioner, const BatchTensors& batch,
                                           const RematPolicy& remat, const Tensor& step_key) const {
  const Layout& rows = training_batch_.layout();
  BatchTensors part = batch;
  std::optional<Loop> passes;
  if (accumulation_steps_ > 1) {
    std::vector<Shape> shapes;
    for (Tensor* array : tensors_of(part)) {
      shapes.push_back(array->shape().without({kPasses}));
      *array = partitioner.part(*array, rows);
    }
    passes.emplace(kPasses(accumulation_steps_));
    auto shape = shapes.begin();
    for (Tensor* array : tensors_of(part))
      *array = whole_of(partitioner, passes->slice(*array), *shape++, rows);
  }
  const DecoderOutputs out = forward(
      part, remat,
      {dropout_rate_, fold_in(step_key, passes ? passes->index() : scalar(0, DType::kInt32)),
       adapter_dropout_rate_});

  Pass pass = {out.variables.parameters,
               objective_.training_terms(out, part, batch,
                                         reference_forward(part, out.variables.parameters))};
  std::vector<Tensor*> named = {&pass.terms.at(Objective::kLoss)};
  for (auto& [name, term] : pass.terms) {
    if (name != Objective::kLoss) named.push_back(&term);
  }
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
  if (passes) {
    BufferLayouts buffer_layouts = placement_.layouts();
    training_batch_.add_layouts(buffer_layouts);
    sums = with_deferred_all_reduces(finish_summing(*passes, terms), buffer_layouts, mesh());
  }
  auto sum = sums.begin();
  for (const Parameter& parameter : pass.parameters) {
    Tensor& gradient = pass.gradients.emplace_back();
    if (parameter.is_frozen()) continue;
    const Shape& shape = parameter.value.shape();
    const Layout layout = partitioner.layout_of(parameter.value);
    // With ZeRO-1, what is still owed is a reduce-scatter.
    const auto moments = placement_.layouts().find(parameter.buffer("mu"));
    const Layout wanted =
        sum->partial != 0 && moments != placement_.layouts().end() ? moments->second : layout;
    const Tensor total = settled(*sum++, shape, layout, wanted, mesh());
    gradient = whole_of(partitioner,
                        convert(total, parameter.is_history() ? DType::kFloat32 : gradient_dtype_),
                        shape, wanted);
  }
  for (Tensor* total : named) {
    const Shape shape = total->shape();
    *total = whole_of(partitioner, settled(*sum++, shape, {}, {}, mesh()), shape, {});
  }
  return pass;
}

Program StepPrograms::initialization() const {
  NamedTensors values = initial_values(parameters_, seed_);
  // A new buffer's zeros would have to be sent from the host.
  if (target().has_host_memory) values.merge(optimizer_.initial_state(parameters_));
  return offloaded(partitioner().program(values)).named("initialize");
}

Program StepPrograms::adapter_initialization() const {
  Parameters adapters;
  std::ranges::copy_if(parameters_, std::back_inserter(adapters), &Parameter::is_adapter);
  return partitioner().program(initial_values(adapters, seed_));
}

Program StepPrograms::magnitude_initialization() const {
  NamedTensors values;
  for (const Parameter& magnitude : parameters_) {
    if (!magnitude.name.ends_with(kAdapterMagnitude)) continue;
    const Parameter& weight = *std::ranges::find_if(parameters_, [&](const Parameter& one) {
      return one.name == adapted_name(magnitude.name) && one.first_layer == magnitude.first_layer;
    });
    values[magnitude.buffer()] =
        initial_magnitude(magnitude, weight, narrow_.packed().contains(weight.buffer()));
  }
  Partitioner devices = partitioner();
  return finished(devices, values, "initialize_magnitudes");
}

Program StepPrograms::reference_initialization() const {
  NamedTensors copies;
  for (const Parameter& parameter : parameters_) {
    if (is_in_reference(parameter)) copies[parameter.buffer(kReferenceGroup)] = parameter.value;
  }
  return offloaded(partitioner().program(copies));
}

Program StepPrograms::training(int64_t rows, const RematPolicy& remat) const {
  const Tensor step = input("step", {DType::kInt32, {}});
  const Shape tokens = {kBatch(rows), kLength(length_)};
  Tensor scored;
  BatchTensors batch = training_batch_.tensors(
      accumulation_steps_ > 1 ? Shape{kPasses(accumulation_steps_)} + tokens : tokens, scored);
  // Dividing by the whole step's count gives every token the same weight, whatever its pass or
  // device.
  batch.weights = batch.weights / to_float(maximum(scored, 1));

  Partitioner devices = partitioner();
  const Pass pass =
      gradients(devices, batch, remat, fold_in(fold_in(random_key(seed_), "dropout"), step));
  const OptimizerStep update = optimizer_.step(pass.parameters, pass.gradients, step);
  NamedTensors outputs = update.updates;
  outputs.merge(objective_.conclusions(pass.terms, pass.parameters));
  for (size_t i = 0; i < pass.parameters.size(); ++i) {
    if (const Parameter& ranges = pass.parameters[i]; ranges.is_history())
      outputs[ranges.buffer()] = advanced_history(ranges.value, pass.gradients[i]);
  }
  outputs.insert({{"metrics/scored_tokens", objective_.count(batch, scored)},
                  {"metrics/learning_rate", update.learning_rate},
                  {"metrics/raw_gradient_norm", update.raw_gradient_norm},
                  {"metrics/gradient_norm", update.gradient_norm},
                  {"metrics/parameter_norm", update.parameter_norm}});
  return finished(devices, outputs, kTrainStep);
}

Program StepPrograms::evaluation(int64_t rows) const {
  Tensor scored;
  const BatchTensors batch = evaluation_batch_.tensors({kBatch(rows), kLength(length_)}, scored);
  const DecoderOutputs out = forward(batch, {}, {});
  NamedTensors metrics =
      objective_.evaluation_metrics(out, batch, reference_forward(batch, out.variables.parameters));
  metrics["metrics/scored_tokens"] = objective_.count(batch, scored);
  Partitioner devices = partitioner(true);
  return finished(devices, metrics, "eval_step");
}

void StepPrograms::feed_step(const Buffers& buffers, int devices, int64_t step) {
  for (int device = 0; device < devices; ++device)
    buffers.at("step")->assign(std::vector{static_cast<int32_t>(step)}, device);
}

StepMetrics StepPrograms::training_metrics(const Buffers& buffers) {
  return promised_metrics(buffers)();
}

std::function<StepMetrics()> StepPrograms::promised_metrics(const Buffers& buffers) {
  std::vector<std::function<float()>> floats;
  for (const char* name : {"loss", "z_loss", "learning_rate", "raw_gradient_norm", "gradient_norm",
                           "parameter_norm", "balance_loss", "prediction_loss", "expert_imbalance",
                           "dropped_tokens", "reward_accuracy", "reward_margin"})
    floats.push_back(metric(buffers, name));
  return [floats, scored = metric<int32_t>(buffers, "scored_tokens")]() -> StepMetrics {
    return {floats[0](), floats[1](),  scored(),    floats[2](), floats[3](),
            floats[4](), floats[5](),  floats[6](), floats[7](), floats[8](),
            floats[9](), floats[10](), floats[11]()};
  };
}

EvalMetrics StepPrograms::evaluation_metrics(const Buffers& buffers) {
  return {metric(buffers, "loss")(),
          metric(buffers, "z_loss")(),
          metric<int32_t>(buffers, "scored_tokens")(),
          metric<int32_t>(buffers, "guesses")(),
          metric<int32_t>(buffers, "accepted_guesses")(),
          metric(buffers, "reward_accuracy")()};
}

}  // namespace weft
