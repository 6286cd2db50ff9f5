#include "weft/backend/cpu/lower.h"

#include <algorithm>
#include <map>

#include "weft/graph/ops.h"

namespace weft::cpu {
namespace {

// The loop's stack that `node` adds to an input, perhaps widened on the way; or none.
Tensor stack_added_to_input(const Node& node, const TensorSet& read_once) {
  if (!is_sum(node) || !node.inputs[0].node().is<op::Input>()) return {};
  const Tensor& term = node.inputs[1];
  const Tensor& stack = is_widening(term.node()) ? term.node().inputs[0] : term;
  const auto* scan = stack.node().as<op::Scan>();
  const bool is_stack = scan != nullptr && stack.index() >= scan->carries;
  return is_stack && read_once.contains(term) && read_once.contains(stack) ? stack : Tensor();
}

// `totals` has what to add to each of some results.
Tensors summing_loop(op::Scan scan, Tensors operands, const std::map<int, Tensor>& totals) {
  Function body = with_sums_in_loops(*scan.body);
  for (const auto& [result, total] : totals) {
    Tensor& part = body.outputs[result];
    const AttributedTo source(part.node().provenance);
    operands.push_back(total);
    body.inputs.push_back(input("", {total.dtype(), part.shape()}));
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
    if (const Tensor stack = stack_added_to_input(first.node(), read_once))
      totals[&stack.node()][stack.index()] = first.node().inputs[0];
  }
  const auto rewrite = [&](const Node& node, const Tensors& inputs) {
    if (const auto* scan = node.as<op::Scan>()) return summing_loop(*scan, inputs, totals[&node]);
    if (is_widening(node)) return Tensors{widened(inputs[0])};  // A sum is wide already.
    return stack_added_to_input(node, read_once) ? Tensors{inputs[1]} : emit(node.op, inputs);
  };
  return {function.inputs, replay(function.outputs, {}, rewrite)};
}

}  // namespace weft::cpu
