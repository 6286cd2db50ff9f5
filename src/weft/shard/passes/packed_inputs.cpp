#include "weft/graph/ops.h"
#include "weft/graph/packed.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

Shape layers_of(const Shape& whole, const op::Unpack& unpack) {
  return whole.without(unpack.weights.shape.axes());
}

Tensor unpacked_input(const std::string& name, const Shape& whole, const op::Unpack& unpack) {
  const Dim words = kPackedWords(unpack.layout.matrices * unpack.layout.matrix_words());
  return emit(unpack, {input(name, {DType::kInt32, layers_of(whole, unpack) + Shape{words}})})[0];
}

Tensors sink(const Node& node, const Tensors& inputs);

Tensors sink_into_loop(op::Scan scan, Tensors inputs) {
  Function body = *scan.body;
  TensorMap replaced;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const auto* unpack = inputs[i].node().as<op::Unpack>();
    if (unpack == nullptr) continue;
    const Tensor inner = replaced[body.inputs[i]] =
        unpacked_input("", body.inputs[i].shape(), *unpack);
    body.inputs[i] = inner.node().inputs[0];
    inputs[i] = Tensor(inputs[i].node().inputs[0]);
  }
  body.outputs = replay(body.outputs, std::move(replaced), sink);
  scan.body = std::make_shared<const Function>(std::move(body));
  return emit(scan, inputs);
}

// Moves an Unpack past whatever only picks a layer or changes the type.
Tensors sink(const Node& node, const Tensors& inputs) {
  if (const auto* scan = node.as<op::Scan>()) return sink_into_loop(*scan, inputs);
  if (const auto* product = node.as<op::Dot>()) {
    op::Dot ordered = *product;
    ordered.has_fixed_order = true;
    return emit(ordered, inputs);
  }
  const auto* unpack = inputs.empty() ? nullptr : inputs[0].node().as<op::Unpack>();
  if (unpack == nullptr) return emit(node.op, inputs);
  if (node.is<op::Vary>()) return inputs;
  const auto& [dtype, shape] = node.types[0];
  const Tensor& words = inputs[0].node().inputs[0];
  if (!node.is<op::Convert, op::Reshape>() ||
      layers_of(shape, *unpack) + unpack->weights.shape != shape)
    return emit(node.op, inputs);
  op::Unpack later = *unpack;
  later.weights.dtype = dtype;
  return emit(later,
              emit(op::Reshape{layers_of(shape, later) + Shape{words.shape().back()}}, {words}));
}

}  // namespace

Program with_packed_inputs(const Program& program,
                           const std::map<std::string, op::Unpack>& packed) {
  TensorMap replaced;
  for (const Tensor& value : program.function().inputs) {
    const std::string& name = value.node().as<op::Input>()->name;
    if (packed.contains(name))
      replaced[value] = unpacked_input(name, value.shape(), packed.at(name));
  }
  return program.with_outputs(replay(program.function().outputs, std::move(replaced), sink));
}

}  // namespace weft
