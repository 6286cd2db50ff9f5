// Spares the converted copies of weights, which would otherwise last from the forward pass to the
// backward one.
#include "weft/backend/cpu/lower.h"

#include "weft/graph/ops.h"

namespace weft::cpu {
namespace {

Tensors converting_loop(op::Scan scan, Tensors operands) {
  Function body = *scan.body;
  TensorMap slices;
  for (int i = scan.constants + scan.carries; i < std::ssize(operands); ++i) {
    const Tensor stack = unconverted_input(operands[i]);
    if (!stack) continue;
    const AttributedTo source(without_aliases(operands[i]).node().provenance);
    const Tensor slice = input("", {stack.dtype(), body.inputs[i].shape()});
    slices[body.inputs[i]] = convert(slice, body.inputs[i].dtype());
    body.inputs[i] = slice;
    operands[i] = stack;
  }
  if (!slices.empty()) body.outputs = replay(body.outputs, std::move(slices));
  scan.body = std::make_shared<const Function>(with_conversions_in_loops(body));
  return emit(std::move(scan), std::move(operands));
}

}  // namespace

Tensor before_conversion(const Tensor& value) {
  const Tensor source = without_aliases(value);
  if (!source.node().is<op::Convert>()) return {};
  const Tensor& given = source.node().inputs[0];
  return given.shape() == value.shape() ? given : emit(op::Reshape{value.shape()}, {given})[0];
}

Tensor unconverted_input(const Tensor& value) {
  const Tensor given = before_conversion(value);
  return given && without_aliases(given).node().is<op::Input>() ? given : Tensor();
}

Function with_conversions_in_loops(const Function& function) {
  const auto rewrite = [](const Node& node, const Tensors& inputs) {
    const auto* scan = node.as<op::Scan>();
    return scan == nullptr ? emit(node.op, inputs) : converting_loop(*scan, inputs);
  };
  return {function.inputs, replay(function.outputs, {}, rewrite)};
}

Node reading_float32_weights(Node node) {
  if (!node.is<op::Dot, op::GroupedDot, op::CrossEntropy>() ||
      node.inputs[1].dtype() != DType::kBFloat16)
    return node;
  if (const Tensor weights = unconverted_input(node.inputs[1])) node.inputs[1] = weights;
  return node;
}

}  // namespace weft::cpu
