// A loop compiles its body once. Each iteration points the body's ports at its part of the stacks.
#include <algorithm>
#include <memory>

#include "weft/backend/cpu/parallel.h"
#include "weft/backend/cpu/routine.h"

namespace weft::cpu {
namespace {

StatePairs state_of(const op::Scan& op);

// The value that `output` adds to or changes a part of, itself or in an inner loop; or none.
Tensor updated_by(const Tensor& output) {
  const Node& node = output.node();
  if (node.is<op::UpdateSlice>() || is_sum(node)) return without_aliases(node.inputs[0]);
  const auto* inner = node.as<op::Scan>();
  if (inner == nullptr || output.index() < inner->carries) return {};
  const StatePairs state = state_of(*inner);
  return state.contains(output.index()) ? without_aliases(node.inputs[state.at(output.index())])
                                        : Tensor();
}

// Carried values, and stacks that the body only updates, such as a KV cache or a sum of gradients.
StatePairs state_of(const op::Scan& op) {
  const Function& body = *op.body;
  StatePairs state;
  for (int i = 0; i < op.carries; ++i) state[i] = op.constants + i;
  Tensors unpaired = body.inputs;
  for (int i = op.carries; i < std::ssize(body.outputs); ++i) {
    const Tensor updated = updated_by(without_aliases(body.outputs[i]));
    if (!updated) continue;
    const auto stack =
        std::find(unpaired.begin() + op.constants + op.carries, unpaired.end(), updated);
    if (stack == unpaired.end()) continue;
    state[i] = static_cast<int>(stack - unpaired.begin());
    *stack = Tensor();
  }
  return state;
}

}  // namespace

CompiledKernel make_kernel(const op::Scan& op, const Node& node) {
  const StatePairs state = state_of(op);
  const auto body = std::make_shared<Routine>(*op.body, state);
  std::vector<int64_t> strides;
  std::vector<int64_t> result_bytes;
  for (int i = 0; i < std::ssize(node.inputs); ++i)
    strides.push_back(i < op.constants + op.carries ? 0 : op.body->inputs[i].type().bytes());
  for (int i = 0; i < std::ssize(node.types); ++i) {
    strides.push_back(i < op.carries ? 0 : op.body->outputs[i].type().bytes());
    result_bytes.push_back(node.types[i].bytes());
  }
  std::vector<std::byte*> starts(strides.size());
  std::vector<std::byte*> ports(strides.size());
  const int64_t most_steps = op.steps.size;
  const bool is_counted = op.usual_steps.has_value();
  const auto run = [=, reverse = op.reverse](const Arguments& args) mutable {
    std::ranges::copy(args.results, std::ranges::copy(args.operands, starts.begin()).out);
    for (const auto& [result, operand] : state) {
      parallel_copy(args.results[result], args.operands[operand], result_bytes[result]);
      starts[operand] = args.results[result];
    }
    const int64_t steps =
        is_counted ? std::min<int64_t>(most_steps, *reinterpret_cast<const int32_t*>(starts[0]))
                   : most_steps;
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t index = reverse ? most_steps - 1 - step : step;
      for (size_t i = 0; i < ports.size(); ++i) ports[i] = starts[i] + index * strides[i];
      body->run(ports, args.scratch_bytes, args.device);
    }
  };
  CompiledKernel kernel = {run, {}, body->workspace()};
  for (const auto& [result, operand] : state) kernel.in_place.push_back({result, operand});
  return kernel;
}

}  // namespace weft::cpu
