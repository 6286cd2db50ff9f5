#include "weft/backend/lowering.h"

#include "weft/backend/cpu/lower.h"
#include "weft/graph/experts.h"
#include "weft/graph/ops.h"
#include "weft/graph/plain.h"
#include "weft/graph/type_rules.h"

namespace weft::cpu {
namespace {

// A matmul reads either order of rows and columns.
Tensor as_matrices(const Tensor& x, const Shape& batch, const Shape& rows, const Shape& columns) {
  return x.shape() == batch + columns + rows ? x : broadcast_to(x, batch + rows + columns);
}

bool are_neighbours(const Shape& shape, const Shape& part) {
  return shape.index_of(part.back().axis) - shape.index_of(part[0].axis) == part.rank() - 1;
}

Tensor joined_by_updates(const op::Join& op, const Tensors& parts, const TensorType& type) {
  Tensor whole = zeros(type);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    const Dim& own = part.shape()[type.shape.index_of(op.axis)];
    whole =
        update_slice(whole, op.axis, rename(part, own.axis, op.axis), static_cast<double>(start));
    start += own.size;
  }
  return whole;
}

Tensors cut_by_slices(const op::Cut& op, const Tensor& whole) {
  Tensors parts;
  int64_t start = 0;
  for (const Dim& part : op.parts) {
    parts.push_back(
        rename(slice(whole, op.axis(part.size), static_cast<double>(start)), op.axis, part.axis));
    start += part.size;
  }
  return parts;
}

}  // namespace

Function legalize(const Function& function) {
  const Function in_kernels =
      rewrite_all(with_experts_dispatched(function), [](const Node& node, const Tensors& inputs) {
        return node.is<op::QuantizedDot>() ? plain_definition(node.op, inputs)
                                           : emit(node.op, inputs);
      });
  const Function in_loops = with_conversions_in_loops(with_sums_in_loops(in_kernels));
  return rewrite_all(in_loops, [](const Node& node, Tensors inputs) {
    if (node.is<op::Transfer, op::Barrier>()) return inputs;
    if (const auto* join = node.as<op::Join>())
      return Tensors{joined_by_updates(*join, inputs, node.types[0])};
    if (const auto* cut = node.as<op::Cut>()) return cut_by_slices(*cut, inputs[0]);
    if (const auto* product = node.as<op::Dot>()) {
      const DotAxes axes(inputs[0].shape(), inputs[1].shape(), product->axes);
      inputs[0] = as_matrices(inputs[0], axes.batch, axes.left, axes.contracted);
      inputs[1] = as_matrices(inputs[1], axes.batch, axes.contracted, axes.right);
    } else if (const auto* reduction = node.as<op::Reduce>()) {
      const Shape reduced = inputs[0].shape().only(reduction->axes);
      if (!are_neighbours(inputs[0].shape(), reduced)) {
        inputs[0] = move_last(inputs[0], reduced.axes());
      }
    }
    return in_kernel_types(node, std::move(inputs));
  });
}

}  // namespace weft::cpu
