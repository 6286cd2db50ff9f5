#include "weft/nn/scope.h"

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {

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

Tensor Scope::this_layer(const Tensor& declared) const {
  return loop_ == nullptr ? declared : loop_->slice(merge_axes(declared, layers_.axes(), kLayers));
}

Tensor Scope::parameter(const std::string& name, const WeightShape& shape,
                        Initializer initializer) const {
  Parameter declared = {prefix_ + name, {}, {}, initializer, layers_, first_layer_};
  Shape whole = layers_;
  for (const Dim& dim : layers_)
    declared.logical_axes.emplace_back(dim.axis == kStages ? "layers" : "");
  for (const WeightDim& named : shape) {
    whole = whole + Shape{named.dim};
    declared.logical_axes.push_back(named.logical_name);
  }
  declared.value = input(declared.buffer(), {precision_.weights, whole});
  variables_->parameters.push_back(declared);
  const DType dtype = shape.size() > 1 ? precision_.activations : DType::kFloat32;
  // A pipeline sums a weight's gradient over microbatches, which needs the wider type.
  if (layers_.has(kStages)) return convert(this_layer(widened(declared.value)), dtype);
  return this_layer(convert(declared.value, dtype));
}

Tensor Scope::update_state(const std::string& name, const TensorType& type,
                           const std::function<Tensor(const Tensor&)>& update) const {
  const std::string buffer = "state/" + prefix_ + name;
  NamedTensors& updates = loop_ == nullptr ? variables_->state_updates : *layer_updates_;
  return updates[buffer] = update(this_layer(input(buffer, {type.dtype, layers_ + type.shape})));
}

Tensor Scope::dropout(const std::string& name, const Tensor& x) const {
  if (dropout_.rate == 0) return x;
  const Tensor draws =
      random_uniform(fold_in(dropout_.key, prefix_ + name), x.shape().without({kLength}));
  return convert(x * select(less(draws, dropout_.rate), 0, 1 / (1 - dropout_.rate)), x.dtype());
}

Tensor Scope::stack(const std::string& name, const LayerStack& layers, const RematPolicy& remat,
                    const Tensor& x, const Layer& layer) const {
  const Scope inner = *this / (name + "_*");
  if (layers.pipeline.rank() == 0)
    return inner.run_layers({kLayers(layers.count)}, 0, remat, x, layer);
  const int64_t pipelined = layers.pipeline.elements();
  const Tensor y = inner.run_layers(layers.pipeline, 0, remat, x, layer);
  return pipelined == layers.count
             ? y
             : inner.run_layers({kLayers(layers.count - pipelined)}, pipelined, remat, y, layer);
}

Tensor Scope::run_layers(const Shape& layers, int64_t first, const RematPolicy& remat,
                         const Tensor& x, const Layer& layer) const {
  Loop loop(kLayers(layers.elements()), remat);
  if (layers.has(kStages)) loop.allow_pipeline(layers);
  NamedTensors updates;
  Scope inner = *this;
  inner.loop_ = &loop;
  inner.layers_ = layers;
  inner.first_layer_ = first;
  inner.layer_updates_ = &updates;
  if (dropout_.rate > 0)
    inner.dropout_.key = fold_in(dropout_.key, loop.index() + static_cast<double>(first));

  const Tensor carried = loop.carry(x);
  loop.set_next(carried, layer(inner, carried));
  for (const auto& [buffer, value] : updates) loop.collect(value);
  loop.finish();
  for (const auto& [buffer, value] : updates)
    variables_->state_updates[buffer] = loop.stacked(value);
  return loop.last(carried);
}

}  // namespace weft
