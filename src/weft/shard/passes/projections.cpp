#include <algorithm>

#include "weft/graph/ops.h"
#include "weft/shard/passes.h"

namespace weft {
namespace {

// The axis along which a matmul's weights could be joined with others: the first of its own.
std::optional<Axis> joinable_axis(const Node& node) {
  const auto* product = node.as<op::Dot>();
  if (product == nullptr) return std::nullopt;
  const Shape own = node.inputs[1].shape().without(product->axes);
  const Tensors sources = schedule({node.inputs[1]});
  const bool is_weight = std::all_of(sources.begin(), sources.end(), [](const Tensor& source) {
    return source.node().is<op::Input, op::Convert, op::Vary, op::Collective, op::Split>();
  });
  const bool is_batched = node.inputs[0].shape().only(own.axes()).rank() > 0;
  return is_weight && !is_batched && own.rank() > 0 ? std::optional(own[0].axis) : std::nullopt;
}

struct Projection {
  const Node* node;
  Axis axis;

  const Tensor& weights() const { return node->inputs[1]; }
  bool goes_with(const Projection& other) const {
    const Shape& shape = weights().shape();
    const Shape& other_shape = other.weights().shape();
    return node->inputs[0] == other.node->inputs[0] &&
           node->types[0].dtype == other.node->types[0].dtype &&
           node->as<op::Dot>()->axes == other.node->as<op::Dot>()->axes &&
           shape.index_of(axis) == other_shape.index_of(other.axis) &&
           shape.without({axis}) == other_shape.without({other.axis});
  }
};

// Joins the shards before they travel, so that one gather serves them all.
Tensor joined(const Tensors& parts, Axis axis) {
  const Node& first = parts[0].node();
  const auto is_alike = [&](const Tensor& part) {
    if (const auto* own = part.node().as<op::Vary>())
      return first.is<op::Vary>() && own->group == first.as<op::Vary>()->group;
    const auto* own = part.node().as<op::Collective>();
    const auto* wanted = first.as<op::Collective>();
    return own != nullptr && wanted != nullptr && own->kind == op::Collective::Kind::kAllGather &&
           own->group == wanted->group && own->routes[0].joined == wanted->routes[0].joined &&
           own->routes[0].joined.axis != axis;
  };
  if (!std::all_of(parts.begin(), parts.end(), is_alike)) return emit(op::Join{axis}, parts)[0];
  Tensors sources;
  for (const Tensor& part : parts) sources.push_back(part.node().inputs[0]);
  return emit(first.op, {joined(sources, axis)})[0];
}

Function with_merged_projections(const Function& body) {
  std::vector<Projection> projections;
  for (const Tensor& first : schedule(body.outputs)) {
    if (const std::optional<Axis> axis = joinable_axis(first.node()))
      projections.push_back({&first.node(), *axis});
  }
  std::map<const Node*, Tensor> made;
  const auto rewrite = [&](const Node& node, const Tensors& inputs) -> Tensors {
    const auto own = std::ranges::find(projections, &node, &Projection::node);
    if (own == projections.end()) return emit(node.op, inputs);
    if (made.contains(&node)) return {made.at(&node)};
    std::vector<Projection> group;
    std::ranges::copy_if(projections, std::back_inserter(group),
                         [&](const Projection& other) { return own->goes_with(other); });
    if (group.size() == 1) return emit(node.op, inputs);
    Tensors weights;
    op::Cut cut = {own->axis};
    for (const Projection& member : group) {
      weights.push_back(member.weights());
      cut.parts.push_back(member.weights().shape().dim(member.axis));
    }
    const Tensors results = emit(cut, emit(node.op, {inputs[0], joined(weights, own->axis)}));
    for (size_t i = 0; i < group.size(); ++i) made[group[i].node] = results[i];
    return {results[0]};
  };
  return {body.inputs, replay(body.outputs, {}, rewrite)};
}

}  // namespace

Tensors merge_projections(const Tensors& results) {
  const Node& loop = results[0].node();
  op::Scan scan = std::get<op::Scan>(loop.op);
  scan.body = std::make_shared<const Function>(with_merged_projections(*scan.body));
  const Tensors remade = emit(scan, loop.inputs);
  Tensors same;
  for (const Tensor& result : results) same.push_back(remade[result.index()]);
  return same;
}

}  // namespace weft
