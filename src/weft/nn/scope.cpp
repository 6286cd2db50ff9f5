#include "weft/nn/scope.h"

#include <algorithm>

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

constexpr const char* kStateGroup = "state";

}  // namespace

Scope Scope::operator/(const std::string& name) const {
  Scope child = *this;
  child.prefix_ += name + '.';
  return child;
}

Scope Scope::computing_in(DType dtype) const {
  Scope changed = *this;
  changed.precision_.activations = dtype;
  return changed;
}

Scope Scope::without_rounding() const {
  Scope changed = *this;
  changed.precision_.matmuls.reset();
  return changed;
}

AttributedTo Scope::naming() const {
  return AttributedTo(std::string_view(prefix_).substr(0, prefix_.size() - 1));
}

Shape Scope::layers() const {
  Shape all;
  for (const Level& level : levels_) all = all + level.axes;
  return all;
}

Tensor Scope::this_layer(Tensor declared) const {
  for (const Level& level : levels_)
    declared = level.loop->slice(merge_axes(declared, level.axes.axes(), level.loop->steps().axis));
  return declared;
}

void Scope::give(const std::string& buffer, const Tensor& value) const {
  NamedTensors& at_the_top =
      buffer.starts_with(kStateGroup) ? variables_->state_updates : variables_->reports;
  (levels_.empty() ? at_the_top : *levels_.back().outputs)[buffer] = value;
}

Tensor Scope::parameter(const std::string& name, const WeightShape& shape, Initializer initializer,
                        WeightUse use) const {
  Shape whole = layers();
  Parameter declared = {prefix_ + name, {},   {},      initializer,   whole,
                        first_layer_,   run_, period_, std::move(use)};
  for (const Dim& dim : whole)
    declared.logical_axes.emplace_back(dim.axis == kStages ? "layers" : "");
  for (const WeightDim& named : shape) {
    whole = whole + Shape{named.dim};
    declared.logical_axes.push_back(named.logical_name);
  }
  // A steering bias and an adapter move by steps that bfloat16 would lose.
  const bool may_be_narrow = declared.is_trained() && !declared.is_adapter();
  const auto given = variables_->given.find(declared.buffer());
  declared.value =
      given != variables_->given.end()
          ? given->second
          : input(declared.buffer(), {may_be_narrow ? precision_.weights : DType::kFloat32, whole});
  variables_->parameters.push_back(declared);
  const DType dtype =
      shape.size() > 1 && declared.is_trained() ? precision_.activations : DType::kFloat32;
  // A pipeline sums a weight's gradient over microbatches, which needs the wider type.
  if (whole.has(kStages)) return convert(this_layer(widened(declared.value)), dtype);
  return this_layer(convert(declared.value, dtype));
}

Parameter Scope::place_of(const std::string& name) const {
  return {.name = prefix_ + name,
          .layers = layers(),
          .first_layer = first_layer_,
          .run = run_,
          .period = period_};
}

Tensor Scope::by_layer(const Shape& shape, std::vector<double> values) const {
  return this_layer(constant({DType::kFloat32, layers() + shape}, std::move(values)));
}

void Scope::update_pool(const std::string& name, DType dtype, const WeightShape& shape,
                        const PoolUpdate& update) const {
  const std::string state = place_of(name).buffer(kStateGroup);
  std::vector<Dim> dims;
  for (const WeightDim& named : shape) {
    dims.push_back(named.dim);
    variables_->pool_axes[state].push_back(named.logical_name);
  }
  dims[0].size *= layers().elements();
  Tensor pool = input(state, {dtype, Shape(dims)});
  Tensor layer = scalar(0, DType::kInt32);
  for (const Level& level : levels_) {
    pool = (*level.pools)[state] = level.loop->carry(pool);
    layer = layer * static_cast<double>(level.axes.elements()) + level.loop->index();
  }
  give(state, update(pool, layer * static_cast<double>(shape[0].dim.size)));
}

void Scope::report(const std::string& group, const std::string& name, const Tensor& value) const {
  give(place_of(name).buffer(group), value);
}

void Scope::count(MixingWork work) const {
  work.per_token *= static_cast<double>(layers().elements());
  work.per_pair *= static_cast<double>(layers().elements());
  variables_->mixing.push_back(work);
}

void Scope::declare(const ModelTraits& traits) const {
  variables_->traits.needs_token_order |= traits.needs_token_order || traits.is_recurrent;
  variables_->traits.is_recurrent |= traits.is_recurrent;
}

Tensor Scope::dropout(const std::string& name, const Tensor& x) const {
  return dropped(name, x, x.shape().without({kLength}), dropout_.rate);
}

Tensor Scope::adapter_dropout(const Tensor& x) const {
  return dropped("lora_dropout", x, x.shape(), dropout_.adapter_rate);
}

Tensor Scope::dropped(const std::string& name, const Tensor& x, const Shape& draws,
                      double rate) const {
  if (rate == 0) return x;
  const Tensor key =
      levels_.empty()
          ? dropout_.key
          : fold_in(dropout_.key, layers_since_first_ + static_cast<double>(first_layer_));
  const Tensor uniform = random_uniform(fold_in(key, prefix_ + name), draws);
  return convert(x * select(less(uniform, rate), 0, 1 / (1 - rate)), x.dtype());
}

Tensor Scope::stack(const std::string& name, const LayerStack& layers, const RematPolicy& remat,
                    const Tensor& x, const Layer& layer) const {
  return stack(name, layers, remat, x, std::vector<Run>{{1, layer}});
}

Tensor Scope::stack(const std::string& name, const LayerStack& layers, const RematPolicy& remat,
                    const Tensor& x, const std::vector<Run>& cycle) const {
  Scope inner = *this / (name + "_*");
  int64_t& period = inner.period_ = 0;
  for (const Run& run : cycle) period += run.count;

  Tensor y = x;
  const Layer whole_cycle = [&](const Scope& one, const Tensor& in) {
    return one.run_part(kLikeLayers, period, remat, in, cycle);
  };
  // The unit of rematerialization is a layer, so a cycle keeps whatever its layers do.
  const auto run = [&](const Shape& cycles) {
    y = period == 1 ? inner.run_loop(cycles, 1, remat, y, cycle[0].layer)
                    : inner.run_loop(cycles, period, {}, y, whole_cycle);
    inner.first_layer_ += cycles.elements() * period;
  };
  if (const Shape& pipeline = layers.pipeline; pipeline.rank() > 0)
    run(pipeline.replaced(kStageLayers, {kStageLayers(pipeline.size(kStageLayers) / period)}));
  if (const int64_t cycles = (layers.count - inner.first_layer_) / period; cycles > 0)
    run({kLayers(cycles)});
  return inner.run_part(kLayers, layers.count - inner.first_layer_, remat, y, cycle);
}

Tensor Scope::single(const RematPolicy& remat, const Tensor& x, const Layer& layer) const {
  return run_loop({kLayers(1)}, 1, remat, x, layer);
}

// The first `count` layers of a cycle.
Tensor Scope::run_part(Axis axis, int64_t count, const RematPolicy& remat, Tensor x,
                       const std::vector<Run>& cycle) const {
  int64_t done = 0;
  for (auto run = cycle.begin(); done < count; done += (run++)->count) {
    Scope own = *this;
    own.first_layer_ += done;
    own.run_ = std::min(run->count, count - done);
    x = own.run_loop({axis(own.run_)}, 1, remat, x, run->layer);
  }
  return x;
}

Tensor Scope::run_loop(const Shape& axes, int64_t layers_per_step, const RematPolicy& remat,
                       const Tensor& x, const Layer& step) const {
  const AttributedTo named = naming();
  Loop loop((levels_.empty() ? kLayers : kLikeLayers)(axes.elements()), remat);
  if (axes.has(kStages)) loop.allow_pipeline(axes);
  NamedTensors outputs;
  NamedTensors pools;
  Scope inner = *this;
  inner.levels_.push_back({&loop, axes, &outputs, &pools});
  if (dropout_.rate > 0 || drops_adapter_inputs()) {
    const Tensor own = loop.index() * static_cast<double>(layers_per_step);
    inner.layers_since_first_ = levels_.empty() ? own : layers_since_first_ + own;
  }
  const Tensor carried = loop.carry(x);
  loop.set_next(carried, step(inner, carried));
  for (const auto& [name, pool] : pools) loop.set_next(pool, outputs.extract(name).mapped());
  for (const auto& [name, value] : outputs) loop.collect(value);
  loop.finish();
  for (const auto& [name, pool] : pools) give(name, loop.last(pool));
  for (const auto& [name, value] : outputs)
    give(name, split_axis(loop.stacked(value), loop.steps().axis, axes));
  return loop.last(carried);
}

}  // namespace weft
