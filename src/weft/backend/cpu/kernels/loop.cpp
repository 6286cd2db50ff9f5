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

class LoopRunner {
 public:
  LoopRunner(const op::Scan& op, const Node& node)
      : state_(state_of(op)),
        body_(*op.body, state_),
        steps_(op.steps.size),
        reverse_(op.reverse),
        is_counted_(op.usual_steps.has_value()) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      strides_.push_back(i < op.constants + op.carries ? 0 : op.body->inputs[i].type().bytes());
    }
    for (int i = 0; i < std::ssize(node.types); ++i) {
      strides_.push_back(i < op.carries ? 0 : op.body->outputs[i].type().bytes());
      result_bytes_.push_back(node.types[i].bytes());
    }
    starts_.resize(strides_.size());
    ports_.resize(strides_.size());
  }

  const StatePairs& state() const { return state_; }
  const Workspace& workspace() const { return body_.workspace(); }

  void run(const Arguments& args) {
    std::copy(args.results.begin(), args.results.end(),
              std::copy(args.operands.begin(), args.operands.end(), starts_.begin()));
    for (const auto& [result, operand] : state_) {
      parallel_copy(args.results[result], args.operands[operand], result_bytes_[result]);
      starts_[operand] = args.results[result];
    }
    const int64_t steps =
        is_counted_ ? std::min<int64_t>(steps_, *reinterpret_cast<const int32_t*>(starts_[0]))
                    : steps_;
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t index = reverse_ ? steps_ - 1 - step : step;
      for (size_t i = 0; i < ports_.size(); ++i) ports_[i] = starts_[i] + index * strides_[i];
      body_.run(ports_, args.scratch_bytes, args.device);
    }
  }

 private:
  StatePairs state_;
  Routine body_;
  int64_t steps_;
  bool reverse_;
  bool is_counted_;
  std::vector<int64_t> strides_;
  std::vector<int64_t> result_bytes_;
  std::vector<std::byte*> starts_;
  std::vector<std::byte*> ports_;
};

}  // namespace

CompiledKernel make_kernel(const op::Scan& op, const Node& node) {
  const auto runner = std::make_shared<LoopRunner>(op, node);
  CompiledKernel kernel = {
      [runner](const Arguments& args) { runner->run(args); }, {}, runner->workspace()};
  for (const auto& [result, operand] : runner->state())
    kernel.in_place.push_back({result, operand});
  return kernel;
}

}  // namespace weft::cpu
