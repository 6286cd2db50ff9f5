#include "weft/nn/traits.h"

#include <algorithm>

#include "weft/graph/function.h"
#include "weft/nn/axes.h"

namespace weft {
namespace {

bool counts_tokens(Axis axis) { return axis == kLength || axis == kKvLength; }

// The size and the stride of each axis of tokens.
std::vector<std::pair<int64_t, int64_t>> token_dims(const Shape& shape) {
  std::vector<std::pair<int64_t, int64_t>> dims;
  for (const Dim& dim : shape) {
    if (counts_tokens(dim.axis)) dims.emplace_back(dim.size, shape.stride(dim.axis));
  }
  return dims;
}

bool indexes_tokens(const Node& node, bool has_cache) {
  // These treat all tokens alike, or go by the segments, positions and slots that come with them.
  if (node.is<op::Elementwise, op::Convert, op::Broadcast, op::Dot, op::QuantizedDot, op::Reduce,
              op::Label, op::StopGradient, op::RmsNorm, op::Rotary, op::GatedActivation,
              op::Attention, op::Experts, op::CacheWrite, op::CacheRead>())
    return false;
  if (const auto* slice = node.as<op::Slice>()) return counts_tokens(slice->window.axis);
  if (const auto* update = node.as<op::UpdateSlice>()) return counts_tokens(update->axis);
  if (const auto* join = node.as<op::Join>()) return counts_tokens(join->axis);
  if (const auto* cut = node.as<op::Cut>()) return counts_tokens(cut->axis);
  if (const auto* sum = node.as<op::RunningSum>()) return counts_tokens(sum->axis);
  if (const auto* scan = node.as<op::Scan>()) {
    // A body's inputs are the loop's operands, which are judged where they are made.
    return counts_tokens(scan->steps.axis) ||
           std::ranges::any_of(schedule(scan->body->outputs), [&](const Tensor& value) {
             return !value.node().is<op::Input>() && indexes_tokens(value.node(), has_cache);
           });
  }
  const Shape& result = node.types[0].shape;
  if (node.is<op::Iota>() && has_cache && result.has(kKvLength)) return false;
  if (node.is<op::TopK>()) return counts_tokens(node.inputs[0].shape().back().axis);
  if (node.is<op::Gather, op::ScatterAdd, op::Scatter>())
    return counts_tokens(node.inputs[0].shape()[0].axis);
  // Tokens under another axis's name can no longer be followed.
  if (node.is<op::Reshape>()) return token_dims(node.inputs[0].shape()) != token_dims(result);
  return !token_dims(result).empty() || std::ranges::any_of(node.inputs, [](const Tensor& operand) {
    return !token_dims(operand.shape()).empty();
  });
}

}  // namespace

bool depends_on_token_order(const Tensor& output, int64_t first_node, bool has_cache) {
  const auto is_earlier = [&](const Tensor& value) { return value.node().order < first_node; };
  return std::ranges::any_of(schedule({output}, is_earlier), [&](const Tensor& value) {
    return indexes_tokens(value.node(), has_cache);
  });
}

}  // namespace weft
