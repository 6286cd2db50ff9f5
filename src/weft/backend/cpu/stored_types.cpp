// Fits a graph's float types to the kernels.
#include "weft/backend/cpu/lower.h"

#include "weft/backend/host.h"
#include "weft/graph/ops.h"

namespace weft::cpu {
namespace {

// Whether its kernel reads and writes bfloat16. The others are wrapped in Converts.
bool takes_bfloat16(const Node& node) {
  if (const auto* product = node.as<op::Dot>())
    return !is_integer(product->left) || !has_int8_matmuls();
  return !node.is<op::TopK, op::Unpack, op::ScreenedDot, op::CacheRead>();
}

// The bfloat16 value that `x` was widened from, or else `x`.
Tensor before_widening(const Tensor& x) {
  return is_widening(without_aliases(x).node()) ? before_conversion(x) : x;
}

Op giving_float32(Op operation) {
  if (auto* unpack = std::get_if<op::Unpack>(&operation)) unpack->weights.dtype = DType::kFloat32;
  if (auto* read = std::get_if<op::CacheRead>(&operation)) read->dtype = DType::kFloat32;
  return operation;
}

// The kernels that read packed weights where they lie take float32. None if there is no such one.
Tensors on_packed_weights(const Node& node, Tensors inputs) {
  if (!node.is<op::Dot, op::GroupedDot, op::Gather>()) return {};
  Tensor& weights = inputs[node.is<op::Gather>() ? 0 : 1];
  weights = before_conversion(weights);
  if (!weights || !without_aliases(weights).node().is<op::Unpack>()) return {};
  for (Tensor& operand : inputs) operand = widened(operand);
  const Tensors results = emit(node.op, std::move(inputs));
  return fuse_packed_weights(results[0].node()) ? results : Tensors();
}

// Its results may have other float types than the node's.
Tensors on_stored_operands(const Node& node, Tensors inputs) {
  if (Tensors results = on_packed_weights(node, inputs); !results.empty()) return results;
  if (!takes_bfloat16(node)) {
    for (Tensor& operand : inputs) operand = widened(operand);
    return emit(giving_float32(node.op), std::move(inputs));
  }
  if (node.is<op::RmsNorm, op::RmsNormGrad>()) inputs[1] = widened(inputs[1]);
  // The optimizer reads a gradient as the backward pass left it.
  if (node.is<op::SumOfSquares>()) inputs[0] = before_widening(inputs[0]);
  if (node.is<op::AdamUpdate>()) inputs[1] = before_widening(inputs[1]);
  if (node.is<op::Convert>()) return {before_widening(inputs[0])};
  // A lookup converts only the rows that it picks.
  if (node.is<op::Gather>()) {
    if (const Tensor table = unconverted_input(inputs[0])) inputs[0] = table;
  }
  return emit(node.op, std::move(inputs));
}

}  // namespace

Tensors in_kernel_types(const Node& node, Tensors inputs) {
  Tensors results = on_stored_operands(node, std::move(inputs));
  for (size_t i = 0; i < results.size(); ++i) results[i] = convert(results[i], node.types[i].dtype);
  return results;
}

}  // namespace weft::cpu
