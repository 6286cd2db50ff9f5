#include "weft/shard/layers/parts.h"

#include <algorithm>

#include "weft/nn/axes.h"

namespace weft {
namespace {

bool only_moves_values(const Node& node) {
  return node.is<op::Constant, op::Iota, op::DeviceIndex, op::Elementwise, op::Convert,
                 op::Broadcast, op::Reshape, op::Label, op::StopGradient, op::Slice, op::Split,
                 op::Join, op::Cut, op::Unpack, op::Transfer, op::Collective>();
}

bool is_fetch(const Node& node) {
  if (const auto* transfer = node.as<op::Transfer>()) return !transfer->to_host;
  return node.is_collective(op::Collective::Kind::kAllGather);
}

// Those of `candidates` that `outputs` need, on a path that does not pass a value of `ends`.
Tensors needed_of(const Tensors& candidates, const Tensors& outputs, const Tensors& ends = {}) {
  const TensorSet stops(ends.begin(), ends.end());
  const Tensors reached = schedule(outputs, [&](const Tensor& x) { return stops.contains(x); });
  Tensors needed;
  std::ranges::copy_if(candidates, std::back_inserter(needed), [&](const Tensor& x) {
    return std::ranges::find(reached, x) != reached.end();
  });
  return needed;
}

// The last fetch of each weight that changes from step to step.
Tensors last_fetches(const op::Scan& scan, const Tensors& operands, SteadyValues& outer) {
  const Function& body = *scan.body;
  const int first_slice = scan.constants + scan.carries;
  SteadyValues steady;
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (i < scan.constants || i >= first_slice)
      steady.set(body.inputs[i], outer.contains(operands[i]));
  }
  const TensorSet changing =
      downstream_of({body.inputs.begin() + first_slice, body.inputs.end()}, body.outputs);
  Tensors found;
  schedule(body.outputs, [&](const Tensor& x) {
    const bool is_found = is_fetch(x.node()) && changing.contains(x) && steady.contains(x);
    if (is_found && std::ranges::find(found, x) == found.end()) found.push_back(x);
    return is_found;
  });
  std::ranges::sort(found, {}, [](const Tensor& x) { return x.node().order; });
  return found;
}

// The reductions from which nothing follows but what is collected, and no work on the way.
Tensors first_reductions(const op::Scan& scan) {
  const Tensors& outputs = scan.body->outputs;
  Tensors work(outputs.begin(), outputs.begin() + scan.carries);
  const Tensors nodes = schedule(outputs);
  std::ranges::copy_if(nodes, std::back_inserter(work),
                       [](const Tensor& first) { return !only_moves_values(first.node()); });
  const Tensors before_work = schedule(work);
  const TensorSet urgent(before_work.begin(), before_work.end());
  Tensors found;
  TensorSet after;
  for (const Tensor& first : nodes) {
    const Node& node = first.node();
    const auto* collective = node.as<op::Collective>();
    if (std::ranges::any_of(node.inputs,
                            [&](const Tensor& x) { return after.contains(x.sibling(0)); })) {
      after.insert(first);
    } else if (collective != nullptr && collective->sums() && !urgent.contains(first)) {
      after.insert(found.emplace_back(first));
    }
  }
  // Vectors alone are not worth a second buffer.
  const bool has_matrix =
      std::ranges::any_of(found, [](const Tensor& x) { return x.shape().rank() > 1; });
  return has_matrix ? found : Tensors();
}

}  // namespace

bool is_matmul(const Node& node) { return node.is<op::Dot, op::GroupedDot, op::QuantizedDot>(); }

bool is_over_layers(const op::Scan& scan) {
  return !scan.usual_steps && contains({kLayers, kLikeLayers, kStageLayers}, scan.steps.axis);
}

bool SteadyValues::contains(const Tensor& value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  const Node& node = value.node();
  const auto* input = node.as<op::Input>();
  const bool is_steady =
      input != nullptr
          ? !input->name.empty()
          : only_moves_values(node) &&
                std::ranges::all_of(node.inputs, [&](const Tensor& x) { return contains(x); });
  return known_[value] = is_steady;
}

LayerParts::LayerParts(const op::Scan& scan, const Tensors& operands, SteadyValues& steady)
    : fetched(last_fetches(scan, operands, steady)),
      reductions(scan.reverse ? first_reductions(scan) : Tensors()) {
  const Function& body = *scan.body;
  const auto first_carry = body.inputs.begin() + scan.constants;
  const Tensors slices(first_carry + scan.carries, body.inputs.end());
  fetch_sources = needed_of(slices, fetched);
  entering.assign(first_carry, first_carry + scan.carries);
  for (const Tensor& slice : needed_of(slices, body.outputs, fetched)) entering.push_back(slice);
  entering.insert(entering.end(), fetched.begin(), fetched.end());

  for (const Tensor& first : schedule(body.outputs)) {
    if (is_matmul(first.node())) last_matmul = {first};
  }
  for (const Tensor& reduction : reductions) computed.push_back(reduction.node().inputs[0]);
  const TensorSet late = downstream_of(reductions, body.outputs);
  for (size_t i = scan.carries; i < body.outputs.size(); ++i)
    (late.contains(body.outputs[i]) ? reduced : computed).push_back(body.outputs[i]);
}

TensorSet downstream_of(const Tensors& sources, const Tensors& outputs) {
  TensorSet found(sources.begin(), sources.end());
  for (const Tensor& first : schedule(outputs)) {
    const Node& node = first.node();
    if (std::ranges::none_of(node.inputs, [&](const Tensor& x) { return found.contains(x); }))
      continue;
    for (int i = 0; i < std::ssize(node.types); ++i) found.insert(first.sibling(i));
  }
  return found;
}

}  // namespace weft
