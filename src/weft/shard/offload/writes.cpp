// The optimizer and the initializers are written on whole stacks. Where a stack is offloaded, this
// moves their work into a loop over its layers, which updates each buffer in place.
#include <algorithm>

#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/shard/offload/offload.h"

namespace weft {
namespace {

Tensor reshaped(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : emit(op::Reshape{shape}, {x})[0];
}

// Such a value, as a scaled gradient is, would only be a second stack if it were stored.
bool reads_one_stack(const Node& node) {
  const auto is_stored = [](const Tensor& x) {
    return !x.node().is<op::Broadcast>() ||
           x.node().inputs[0].shape().elements() == x.shape().elements();
  };
  return node.is<op::Broadcast, op::Convert, op::Elementwise>() &&
         std::ranges::count_if(node.inputs, is_stored) <= 1;
}

// The work on stacks that have one shape of layers.
class StackWriter {
 public:
  StackWriter(const Program& program, const TensorMap& stored, Shape layers)
      : program_(program),
        stored_(stored),
        layers_(std::move(layers)),
        loop_(kStackedLayers(layers_.elements())) {
    for (const Tensor& first : schedule(program.function().outputs)) note(first);
  }

  // Sets the outputs that the loop makes, and adds the sums over layers that it makes to `sums`.
  void write(const std::set<std::string>& on_host, Tensors& outputs, TensorMap& sums) {
    const Strings& names = program_.output_names();
    const Tensors& old = program_.function().outputs;
    std::map<size_t, Tensor> stacks;
    for (size_t i = 0; i < old.size(); ++i) {
      if (has_layers(old[i].shape()) && (on_host.contains(names[i]) || derived_.contains(old[i])))
        stacks[i] = carried_buffer(names[i], old[i].type());
    }
    for (const auto& [i, stack] : stacks) {
      const Shape one = stack.shape().replaced(kStackedLayers, {kStackedLayers(1)});
      const Tensor layer = reshaped(of_layer(old[i]), one);
      loop_.set_next(
          stack, update_slice(stack, kStackedLayers,
                              on_host.contains(names[i]) ? to_host(layer) : layer, loop_.index()));
    }
    Tensors totals;
    for (const Tensor& sum : sums_) {
      const Tensor& total = totals.emplace_back(loop_.carry(zeros(sum.type())));
      loop_.set_next(total, total + of_layer(sum));
    }
    loop_.finish();

    for (size_t i = 0; i < totals.size(); ++i) sums[sums_[i]] = loop_.last(totals[i]);
    for (const auto& [i, stack] : stacks) {
      const Tensor last = loop_.last(stack);
      outputs[i] = on_host.contains(names[i]) ? last : reshaped(last, old[i].shape());
    }
  }

 private:
  bool has_layers(const Shape& shape) const { return layer_axes_of(shape) == layers_; }

  // Whether each layer of its result needs only that layer of its operands, or it sums over them.
  bool is_layerwise(const Node& node) const {
    if (node.is<op::SumOfSquares>()) return true;
    return has_layers(node.types[0].shape) &&
           (node.is<op::Elementwise, op::Convert, op::Broadcast, op::Label, op::StopGradient,
                    op::Reduce, op::Split, op::Unpack, op::AdamUpdate>() ||
            (node.is<op::Collective>() && node.inputs.size() == 1));
  }

  void note(const Tensor& first) {
    const Node& node = first.node();
    const auto is_derived = [&](const Tensor& x) { return derived_.contains(x); };
    const bool is_source = stored_.contains(first) || node.is<op::RandomUniform>();
    if (is_source ? !has_layers(first.shape())
                  : !is_layerwise(node) || std::ranges::none_of(node.inputs, is_derived))
      return;
    for (int i = 0; i < std::ssize(node.types); ++i) {
      if (has_layers(node.types[i].shape)) {
        derived_.insert(first.sibling(i));
      } else {
        sums_.push_back(first.sibling(i));
      }
    }
  }

  Tensor carried_buffer(const std::string& name, const TensorType& type) {
    const Shape shape = with_stacked_layers(type.shape);
    const Strings& names = program_.input_names();
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) return loop_.carry(zeros({type.dtype, shape}));
    const Tensor& buffer = program_.function().inputs[found - names.begin()];
    return carried_[buffer] =
               loop_.carry(stored_.contains(buffer) ? stored_.at(buffer) : reshaped(buffer, shape));
  }

  // The loop's place along one of the layers' axes.
  Tensor index_along(Axis axis) {
    return remainder(quotient(loop_.index(), layers_.stride(axis)), layers_.size(axis));
  }

  // Each of the layers' axes stays, with one index.
  Shape one_layer_of(Shape shape) const {
    for (const Dim& dim : layers_) shape = shape.replaced(dim.axis, {dim.axis(1)});
    return shape;
  }

  Tensor of_layer(const Tensor& x) {
    const bool is_sum = std::ranges::count(sums_, x) > 0;
    if (!is_sum && layer_axes_of(x.shape()).rank() == 0) return x;
    if (layer_.contains(x)) return layer_.at(x);
    const Node& node = x.node();
    const AttributedTo source(node.provenance);
    if (carried_.contains(x) || stored_.contains(x)) return layer_[x] = layer_of_buffer(x);
    const bool is_remade =
        is_sum || derived_.contains(x) || (has_layers(x.shape()) && reads_one_stack(node));
    return layer_[x] = is_remade ? remade(x) : sliced(x);
  }

  Tensor layer_of_buffer(const Tensor& buffer) {
    const Tensor& stack = carried_.contains(buffer) ? carried_.at(buffer) : stored_.at(buffer);
    const Tensor layer = slice(stack, kStackedLayers(1), loop_.index());
    return reshaped(stored_.contains(buffer) ? to_device(layer) : layer,
                    one_layer_of(buffer.shape()));
  }

  Tensor sliced(Tensor x) {
    for (const Dim& dim : layer_axes_of(x.shape())) {
      if (dim.size > 1) x = slice(x, dim.axis(1), index_along(dim.axis));
    }
    return x;
  }

  Tensor remade(const Tensor& x) {
    const Node& node = x.node();
    Tensors operands;
    for (const Tensor& operand : node.inputs) operands.push_back(of_layer(operand));
    Op operation = node.op;
    if (auto* broadcast = std::get_if<op::Broadcast>(&operation))
      broadcast->shape = one_layer_of(broadcast->shape);
    if (auto* random = std::get_if<op::RandomUniform>(&operation)) {
      for (const Dim& dim : layers_) {
        Tensor& start = operands[1 + random->window.index_of(dim.axis)];
        start = start + index_along(dim.axis);
      }
      random->window = one_layer_of(random->window);
    }
    const Tensors results = emit(operation, operands);
    for (int i = 0; i < std::ssize(results); ++i) layer_[x.sibling(i)] = results[i];
    return results[x.index()];
  }

  const Program& program_;
  const TensorMap& stored_;
  Shape layers_;
  Loop loop_;
  TensorSet derived_;  // The stacks that follow, layer by layer, from offloaded or random ones.
  Tensors sums_;       // The sums of their squares.
  TensorMap carried_;  // By input.
  TensorMap layer_;
};

}  // namespace

Tensors write_by_layer(const Program& program, const std::set<std::string>& on_host,
                       const TensorMap& stored) {
  Tensors outputs = program.function().outputs;
  std::vector<Shape> kinds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!on_host.contains(program.output_names()[i])) continue;
    const Shape layers = layer_axes_of(outputs[i].shape());
    if (layers.rank() == 0) {
      outputs[i] = to_host(outputs[i]);
    } else if (std::ranges::count(kinds, layers) == 0) {
      kinds.push_back(layers);
    }
  }
  TensorMap replaced;
  for (const Shape& layers : kinds)
    StackWriter(program, stored, layers).write(on_host, outputs, replaced);

  // Only what reads the sums is built anew, or the loops and the rest would not share their nodes.
  for (const Tensor& first :
       schedule(outputs, [&](const Tensor& x) { return replaced.contains(x); })) {
    const Node& node = first.node();
    Tensors operands = node.inputs;
    for (Tensor& operand : operands) operand = found_or(replaced, operand, operand);
    if (operands == node.inputs) continue;
    const AttributedTo source(node.provenance);
    const Tensors results = emit(node.op, operands);
    for (int i = 0; i < std::ssize(results); ++i) replaced[first.sibling(i)] = results[i];
  }
  for (Tensor& output : outputs) output = found_or(replaced, output, output);
  return outputs;
}

}  // namespace weft
