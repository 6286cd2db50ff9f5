#include "weft/nn/scope.h"

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {

Scope Scope::operator/(const std::string& name) const {
  Scope child = *this;
  child.prefix_ += name + '.';
  return child;
}

Tensor Scope::declare(const std::string& buffer, const TensorType& type) const {
  return input(
      buffer, {type.dtype, layers_ == nullptr ? type.shape : Shape{layers_->steps()} + type.shape});
}

Tensor Scope::this_layer(const Tensor& declared) const {
  return layers_ == nullptr ? declared : layers_->slice(declared);
}

Tensor Scope::parameter(const std::string& name, const Shape& shape,
                        Initializer initializer) const {
  Parameter declared = {prefix_ + name, {}, initializer};
  declared.value = declare(declared.buffer(), {DType::kFloat32, shape});
  variables_->parameters.push_back(declared);
  return this_layer(declared.value);
}

Tensor Scope::update_state(const std::string& name, const TensorType& type,
                           const std::function<Tensor(const Tensor&)>& update) const {
  const std::string buffer = "state/" + prefix_ + name;
  NamedTensors& updates = layers_ == nullptr ? variables_->state_updates : *layer_updates_;
  return updates[buffer] = update(this_layer(declare(buffer, type)));
}

Tensor Scope::dropout(const std::string& name, const Tensor& x) const {
  if (dropout_.rate == 0) return x;
  const Tensor draws =
      random_uniform(fold_in(dropout_.key, prefix_ + name), x.shape().without({kLength}));
  return x * select(less(draws, dropout_.rate), 0, 1 / (1 - dropout_.rate));
}

Tensor Scope::stack(const std::string& name, int64_t count, const RematPolicy& remat,
                    const Tensor& x,
                    const std::function<Tensor(const Scope&, const Tensor&)>& layer) const {
  Loop loop(kLayers(count), remat);
  NamedTensors updates;
  Scope inner = *this / (name + "_*");
  inner.layers_ = &loop;
  inner.layer_updates_ = &updates;
  if (dropout_.rate > 0) inner.dropout_.key = fold_in(dropout_.key, loop.index());

  const Tensor carried = loop.carry(x);
  loop.set_next(carried, layer(inner, carried));
  for (const auto& [buffer, value] : updates) loop.collect(value);
  loop.finish();
  for (const auto& [buffer, value] : updates)
    variables_->state_updates[buffer] = loop.stacked(value);
  return loop.last(carried);
}

}  // namespace weft
