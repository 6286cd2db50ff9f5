#include <utility>

#include "weft/graph/collectives.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"
#include "weft/graph/partial_softmax.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

constexpr Axis kRingSteps{"ring_steps"};

// Carries the keys, values and their places. They are sent on first, to travel during the step.
Tensors with_travelling_keys(Loop& loop, Tensors operands, const DeviceGroup& ring) {
  for (const int i : {1, 2, 5, 6}) {
    operands[i] = loop.carry(operands[i]);
    loop.set_next(operands[i], permute(operands[i], 1, ring));
  }
  return operands;
}

// Each step's softmax is merged into the total by its logsumexp.
Tensors ring_attention(const Node& node, const Tensors& inputs, op::Attention op) {
  const DeviceGroup ring = std::exchange(op.ring, {});
  Loop loop(kRingSteps(ring.size()));
  const Attended none = attended_to_nothing(node.types[0].shape, node.types[1].shape);
  const Tensor context = loop.carry(none.context);
  const Tensor logsumexp = loop.carry(none.logsumexp);
  const Tensors step = emit(op, with_travelling_keys(loop, inputs, ring));
  const Attended both = merged_by_logsumexp({context, logsumexp}, {step[0], step[1]});
  loop.set_next(context, both.context);
  loop.set_next(logsumexp, both.logsumexp);
  loop.finish();
  return {convert(loop.last(context), node.types[0].dtype), loop.last(logsumexp)};
}

// The keys' gradients travel with them, and are home after a whole turn.
Tensors ring_attention_grad(const Node& node, const Tensors& inputs, op::AttentionGrad op) {
  const DeviceGroup ring = std::exchange(op.ring, {});
  Loop loop(kRingSteps(ring.size()));
  const Tensors step = emit(op, with_travelling_keys(loop, inputs, ring));
  Tensors sums;
  for (int i = 0; i < 3; ++i) {
    sums.push_back(loop.carry(zeros({DType::kFloat32, node.types[i].shape})));
    const Tensor total = sums[i] + step[i];
    loop.set_next(sums[i], i == 0 ? total : permute(total, 1, ring));
  }
  loop.finish();
  for (int i = 0; i < 3; ++i) sums[i] = convert(loop.last(sums[i]), node.types[i].dtype);
  return sums;
}

}  // namespace

Function expand_rings(const Function& function) {
  return rewrite_all(function, [](const Node& node, const Tensors& inputs) {
    if (const auto* forward = node.as<op::Attention>();
        forward != nullptr && forward->ring.size() > 1) {
      return ring_attention(node, inputs, *forward);
    }
    if (const auto* backward = node.as<op::AttentionGrad>();
        backward != nullptr && backward->ring.size() > 1) {
      return ring_attention_grad(node, inputs, *backward);
    }
    return emit(node.op, inputs);
  });
}

}  // namespace weft
