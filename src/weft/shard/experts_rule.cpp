// A mixture of experts splits by token, by expert along the `expert` axis and those of
// activation_exp, and by the hidden width. Its weights are gathered along every other mesh axis.

#include "weft/graph/experts.h"
#include "weft/shard/operation_rules.h"

namespace weft {

void partition_experts(Partitioner& p, const Tensor& first) {
  const auto& op = std::get<op::Experts>(first.node().op);
  const Sharding& sharding = p.sharding();
  // Each device rounds only its own part.
  const Tensors in = with_rounded_weights(op, first.node().inputs, sharding.target());
  p.partition(in);
  const Mesh& mesh = p.mesh();
  const Shape& x = in[0].shape();
  const Shape& kernel = in[3].shape();
  const Layout stored = p.layout_of(in[3]);
  const auto if_even = [&](MeshMask axes, const Dim& dim) {
    return dim.size % mesh.size(axes) == 0 ? axes : 0;
  };

  Layout work = p.allowed(p.layout_of(in[0]).only(x.without({x[2].axis})), x);
  const MeshMask dispatching =
      mesh.mask({"expert"}) | p.sharding().layout({kernel[0]}, {"activation_exp"}).split();
  const MeshMask of_experts = if_even(stored.of(kernel[0].axis) & dispatching, kernel[0]);
  const MeshMask of_width = if_even(stored.of(kernel[2].axis) & ~work.of(x[0].axis), kernel[2]);
  work.assign(of_width, kernel[2].axis);
  // Whatever would otherwise repeat work takes a share of each row.
  work.assign(p.allowed(Layout().assign(mesh.all(), x[1].axis), x).of(x[1].axis) & ~work.split(),
              x[1].axis);
  const Layout weights =
      Layout().assign(of_experts, kernel[0].axis).assign(of_width, kernel[2].axis);

  Tensors operands;
  for (int i = 0; i < std::ssize(in); ++i)
    operands.push_back(p.operand(in[i], work, (i < 3 ? work : weights).only(in[i].shape())));
  const ExpertExchange exchange = {mesh.group(of_experts), sharding.options().uses_ring_of_experts,
                                   sharding.options().ragged_buffer_factor, mesh.group(mesh.all()),
                                   true};
  p.bind(first, dispatched_experts(op, operands, exchange, sharding.target()), work.summed_to(x));
}

}  // namespace weft
