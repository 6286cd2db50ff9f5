#include "weft/backend/cpu/lower.h"

#include <algorithm>
#include <unordered_map>

#include "weft/base/error.h"

namespace weft::cpu {
namespace {

Step step_for(const Node& given) {
  for (const auto fuse :
       {fuse_packed_weights, fuse_paged_attention, fuse_gathered_rows, fuse_low_rank_sum}) {
    if (std::optional<Step> step = fuse(given)) return std::move(*step);
  }
  const Node node = reading_float32_weights(given);
  const auto own_kernel = [&]<typename Kind>(const Kind& kind) -> CompiledKernel {
    if constexpr (OneOf<Kind, op::Input, op::Reshape, op::Label, op::StopGradient, op::Vary,
                        op::Elementwise, op::Broadcast, op::Iota, op::RandomUniform, op::Convert,
                        op::Transfer, op::Kernel, op::Join, op::Cut, op::RaggedAllToAll,
                        op::Experts, op::QuantizedDot, op::Barrier>) {
      fail("{} has no kernel of its own", Kind::kName);
    } else {
      return make_kernel(kind, node);
    }
  };
  return {std::visit(own_kernel, node.op), node.inputs};
}

}  // namespace

bool is_sum(const Node& node) {
  const auto* elementwise = node.as<op::Elementwise>();
  return elementwise != nullptr && elementwise->fn == Fn::kAdd;
}

bool is_widening(const Node& node) {
  return node.is<op::Convert>() && node.inputs[0].dtype() == DType::kBFloat16 &&
         node.types[0].dtype == DType::kFloat32;
}

TensorSet used_once(const Tensors& nodes, const Tensors& outputs) {
  std::unordered_map<Tensor, int, TensorHash> readers;
  for (const Tensor& output : outputs) readers[output] = 2;
  for (const Tensor& first : nodes) {
    const Tensors& inputs = first.node().inputs;
    for (const Tensor& operand : TensorSet(inputs.begin(), inputs.end())) ++readers[operand];
  }
  TensorSet found;
  for (const auto& [value, count] : readers) {
    if (count == 1) found.insert(value);
  }
  return found;
}

// Walks backward, so that a value gets a step only if some later step reads it from memory.
std::vector<Step> lower(const Function& function) {
  const Tensors nodes = schedule(function.outputs);
  const auto has_own_kernel = [](const Tensor& value) {
    return !is_pointwise(value.node()) || fuse_low_rank_sum(value.node());
  };
  TensorSet fusible = used_once(nodes, function.outputs);
  std::erase_if(fusible, has_own_kernel);
  std::unordered_set<const Node*> needed;
  for (const Tensor& output : function.outputs) needed.insert(&without_aliases(output).node());

  std::vector<Step> steps;
  for (auto first = nodes.rbegin(); first != nodes.rend(); ++first) {
    const Node& node = first->node();
    if (!needed.contains(&node) || node.is<op::Input>()) continue;
    Step step = has_own_kernel(*first) ? step_for(node) : fuse_pointwise(*first, fusible);
    for (Tensor& operand : step.operands) {
      operand = without_aliases(operand);
      needed.insert(&operand.node());
    }
    for (int i = 0; i < std::ssize(node.types); ++i) step.results.push_back(first->sibling(i));
    steps.push_back(std::move(step));
  }
  std::reverse(steps.begin(), steps.end());
  return steps;
}

}  // namespace weft::cpu
