#include "weft/shard/offload/offload.h"

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

// The optimizer's own offloading would move these buffers whole.
Program without_transfers(const Program& program, const std::set<std::string>& on_host) {
  Tensors outputs = program.function().outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].node().is<op::Transfer>() && on_host.contains(program.output_names()[i]))
      outputs[i] = Tensor(outputs[i].node().inputs[0]);
  }
  return program.with_outputs(replay(outputs, {}, [&](const Node& node, const Tensors& inputs) {
    const auto* buffer = node.is<op::Transfer>() ? inputs[0].node().as<op::Input>() : nullptr;
    return buffer != nullptr && on_host.contains(buffer->name) ? inputs : emit(node.op, inputs);
  }));
}

}  // namespace

Shape layer_axes_of(const Shape& shape) {
  return shape.only({kRepeats, kStages, kStageLayers, kLayers, kLikeLayers});
}

Shape with_stacked_layers(const Shape& shape) {
  const Shape layers = layer_axes_of(shape);
  if (layers.rank() == 0) return shape;
  return Shape{kStackedLayers(layers.elements())} + shape.without(layers.axes());
}

Program with_host_buffers(const Program& program, const std::set<std::string>& on_host) {
  if (on_host.empty()) return program;
  const Program plain = without_transfers(program, on_host);
  TensorMap stored;
  for (const Tensor& value : plain.function().inputs) {
    const std::string& name = value.node().as<op::Input>()->name;
    if (!on_host.contains(name)) continue;
    const TensorType type = {value.dtype(), with_stacked_layers(value.shape())};
    stored[value] = emit(op::Input{.type = type, .name = name, .is_on_host = true}, {})[0];
  }
  return plain.with_outputs(read_by_layer(write_by_layer(plain, on_host, stored), stored));
}

}  // namespace weft
