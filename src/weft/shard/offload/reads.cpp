// Follows each offloaded weight through the conversions, reshapes, slices and loops that pick its
// layers, and fetches it only where something computes with it.
#include <optional>

#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/shard/offload/offload.h"

namespace weft {
namespace {

// A value that is still on the host: all of a buffer, or some consecutive layers of a stack.
struct HostView {
  Shape one_layer() const { return buffer.shape().without({kStackedLayers}); }
  int64_t layers_in(const Shape& shape) const { return shape.elements() / one_layer().elements(); }

  bool holds_whole_layers(const Shape& shape) const {
    return first_layer && shape.without(one_layer().axes()) + one_layer() == shape;
  }

  // Whether a slice of the value along `axis` is again consecutive layers.
  bool can_slice(const Shape& shape, Axis axis) const {
    return first_layer && !one_layer().has(axis) &&
           shape.size(axis) * shape.stride(axis) == shape.elements();
  }

  HostView sliced(const Shape& shape, Axis axis, const Tensor& start) const {
    const int64_t layers_per_index = layers_in(shape) / shape.size(axis);
    return {buffer, first_layer + start * static_cast<double>(layers_per_index), conversions};
  }

  Tensor fetched(const Shape& shape) const {
    const bool is_whole = shape.elements() == buffer.shape().elements();
    Tensor x =
        to_device(is_whole ? buffer : slice(buffer, kStackedLayers(layers_in(shape)), first_layer));
    if (x.shape() != shape) x = emit(op::Reshape{shape}, {x})[0];
    for (const DType dtype : conversions) x = convert(x, dtype);
    return x;
  }

  Tensor buffer;
  Tensor first_layer;  // None unless the buffer is a stack.
  std::vector<DType> conversions;
};

// Builds one function anew: the program's, or a loop's body.
class HostReader {
 public:
  void bind(const Tensor& old, Tensor value) { values_[old] = std::move(value); }
  void bind(const Tensor& old, HostView view) { views_[old] = std::move(view); }

  Tensors rebuilt(const Tensors& outputs) {
    for (const Tensor& first : schedule(outputs)) {
      const AttributedTo source(first.node().provenance);
      visit(first);
    }
    return on_device(outputs);
  }

 private:
  void visit(const Tensor& first) {
    const Node& node = first.node();
    if (node.is<op::Input>()) {
      if (!views_.contains(first)) values_.emplace(first, first);
      return;
    }
    if (std::optional<HostView> view = view_of(node)) return bind(first, *std::move(view));
    const auto* scan = node.as<op::Scan>();
    const auto is_view = [&](const Tensor& x) { return views_.contains(x); };
    const Tensors results = scan != nullptr && std::ranges::any_of(node.inputs, is_view)
                                ? loop_results(*scan, node.inputs)
                                : emit(node.op, on_device(node.inputs));
    for (int i = 0; i < std::ssize(results); ++i) bind(first.sibling(i), results[i]);
  }

  Tensors on_device(const Tensors& old) {
    Tensors values;
    for (const Tensor& x : old) {
      if (!values_.contains(x)) bind(x, views_.at(x).fetched(x.shape()));
      values.push_back(values_.at(x));
    }
    return values;
  }

  // The node's result, if it can stay on the host.
  std::optional<HostView> view_of(const Node& node) {
    if (node.inputs.empty() || !views_.contains(node.inputs[0])) return std::nullopt;
    HostView view = views_.at(node.inputs[0]);
    const Shape& from = node.inputs[0].shape();
    if (node.is<op::Label, op::StopGradient, op::Vary>()) return view;
    if (node.is<op::Reshape>() && view.holds_whole_layers(node.types[0].shape)) return view;
    if (const auto* conversion = node.as<op::Convert>()) {
      view.conversions.push_back(conversion->dtype);
      return view;
    }
    const auto* part = node.as<op::Slice>();
    if (part == nullptr || !view.can_slice(from, part->window.axis)) return std::nullopt;
    const auto last_start = static_cast<double>(from.size(part->window.axis) - part->window.size);
    return view.sliced(from, part->window.axis,
                       minimum(maximum(on_device({node.inputs[1]})[0], 0), last_start));
  }

  // One layer that every step uses is fetched once, before the loop.
  bool enters_as_view(const op::Scan& scan, int index, const Tensor& operand) const {
    if (!views_.contains(operand)) return false;
    const HostView& view = views_.at(operand);
    if (index < scan.constants) return view.layers_in(operand.shape()) > 1;
    return index >= scan.constants + scan.carries &&
           view.can_slice(operand.shape(), scan.steps.axis);
  }

  Tensors loop_results(const op::Scan& scan, const Tensors& old) {
    Tensors operands = old;  // The loop drops those that nothing reads.
    for (int i = 0; i < std::ssize(old); ++i) {
      if (!enters_as_view(scan, i, old[i])) operands[i] = on_device({old[i]})[0];
    }
    Loop loop(scan.steps, scan.remat, scan.reverse);
    const Tensors entered = loop.enter_like(scan, operands);
    HostReader body;
    for (int i = 0; i < std::ssize(old); ++i) {
      const Tensor& inner = scan.body->inputs[i];
      if (!enters_as_view(scan, i, old[i])) {
        body.bind(inner, entered[i]);
      } else if (const HostView& view = views_.at(old[i]); i < scan.constants) {
        body.bind(inner, view);
      } else {
        body.bind(inner, view.sliced(old[i].shape(), scan.steps.axis, loop.index()));
      }
    }
    return loop.finish_like(scan, entered, body.rebuilt(scan.body->outputs));
  }

  TensorMap values_;
  std::unordered_map<Tensor, HostView, TensorHash> views_;
};

}  // namespace

Tensors read_by_layer(const Tensors& outputs, const TensorMap& stored) {
  HostReader reader;
  const Tensor zero = scalar(0, DType::kInt32);
  for (const auto& [old, buffer] : stored)
    reader.bind(old, HostView{buffer, buffer.shape().has(kStackedLayers) ? zero : Tensor()});
  return reader.rebuilt(outputs);
}

}  // namespace weft
