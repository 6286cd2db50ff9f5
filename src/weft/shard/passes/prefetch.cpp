#include <algorithm>

#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

// A gather of one iteration's part of a stack.
struct StackGather {
  Tensor result;
  Tensor stack;

  Tensor at(Axis steps, const Operand& index) const {
    const AttributedTo source(result.node().provenance);
    return emit(result.node().op, {pick(stack, steps, index)})[0];
  }
};

std::vector<StackGather> stack_gathers(const op::Scan& scan, const Tensors& operands) {
  const Tensors& inputs = scan.body->inputs;
  std::vector<StackGather> gathers;
  for (const Tensor& first : schedule(scan.body->outputs)) {
    if (!first.node().is_collective(op::Collective::Kind::kAllGather)) continue;
    const auto source = std::find(inputs.begin() + scan.constants + scan.carries, inputs.end(),
                                  first.node().inputs[0]);
    if (source != inputs.end()) gathers.push_back({first, operands[source - inputs.begin()]});
  }
  return gathers;
}

// The last iteration's prefetch is clamped to its own part, and goes unused.
Tensors prefetching_loop(const op::Scan& scan, const Tensors& operands,
                         const std::vector<StackGather>& gathers) {
  Tensors first_parts;
  for (const StackGather& gather : gathers) {
    first_parts.push_back(
        gather.at(scan.steps.axis, scan.reverse ? static_cast<double>(scan.steps.size - 1) : 0.0));
  }
  Loop loop(scan.steps, scan.remat, scan.reverse);
  const Tensors entered = loop.enter_like(scan, operands);
  TensorMap bound = bound_inputs(*scan.body, entered);
  const Tensor next = loop.index() + (scan.reverse ? -1 : 1);
  for (size_t i = 0; i < gathers.size(); ++i) {
    loop.set_next(bound[gathers[i].result] = loop.carry(first_parts[i]),
                  gathers[i].at(scan.steps.axis, next));
  }
  return loop.finish_like(scan, entered, replay(scan.body->outputs, bound));
}

}  // namespace

Function prefetch_gathers(const Function& function) {
  return rewrite_all(function, [](const Node& node, const Tensors& inputs) {
    const auto* scan = node.as<op::Scan>();
    if (scan == nullptr || scan->steps.size == 1) return emit(node.op, inputs);
    const std::vector<StackGather> gathers = stack_gathers(*scan, inputs);
    return gathers.empty() ? emit(node.op, inputs) : prefetching_loop(*scan, inputs, gathers);
  });
}

}  // namespace weft
