#include "weft/backend/cpu/lower.h"

#include <algorithm>
#include <map>

#include "weft/graph/ops.h"

namespace weft::cpu {
namespace {

bool adds_stack_to_input(const Node& node, const TensorSet& read_once) {
  if (!is_sum(node)) return false;
  const Tensor& stack = node.inputs[1];
  const auto* scan = stack.node().as<op::Scan>();
  return node.inputs[0].node().is<op::Input>() && scan != nullptr &&
         stack.index() >= scan->carries && read_once.contains(stack);
}

// `totals` has what to add to each of some results.
Tensors summing_loop(op::Scan scan, Tensors operands, const std::map<int, Tensor>& totals) {
  Function body = with_sums_in_loops(*scan.body);
  for (const auto& [result, total] : totals) {
    Tensor& part = body.outputs[result];
    const AttributedTo source(part.node().provenance);
    operands.push_back(total);
    body.inputs.push_back(input("", part.type()));
    part = body.inputs.back() + part;
  }
  scan.body = std::make_shared<const Function>(std::move(body));
  return emit(std::move(scan), std::move(operands));
}

}  // namespace

Function with_sums_in_loops(const Function& function) {
  const Tensors nodes = schedule(function.outputs);
  if (std::ranges::none_of(nodes, [](const Tensor& first) { return first.node().is<op::Scan>(); }))
    return function;
  const TensorSet read_once = used_once(nodes, function.outputs);
  std::map<const Node*, std::map<int, Tensor>> totals;
  for (const Tensor& first : nodes) {
    const Tensors& operands = first.node().inputs;
    if (adds_stack_to_input(first.node(), read_once))
      totals[&operands[1].node()][operands[1].index()] = operands[0];
  }
  const auto rewrite = [&](const Node& node, const Tensors& inputs) {
    if (const auto* scan = node.as<op::Scan>()) return summing_loop(*scan, inputs, totals[&node]);
    return adds_stack_to_input(node, read_once) ? Tensors{inputs[1]} : emit(node.op, inputs);
  };
  return {function.inputs, replay(function.outputs, {}, rewrite)};
}

}  // namespace weft::cpu
