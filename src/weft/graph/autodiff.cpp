#include "weft/graph/autodiff.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/graph/function.h"
#include "weft/graph/gradient_rules.h"
#include "weft/graph/ops.h"

namespace weft {
namespace {

// A node that lies between the inputs and the outputs.
struct TapeEntry {
  Tensor first_result;  // Of the original node.
  std::vector<bool> wanted;
  std::function<Tensors(const Tensors&)> pullback;
  Tensors operands;  // As they were rebuilt.
};

void accumulate(TensorMap& cotangents, const Tensor& value, const Tensor& cotangent) {
  if (!cotangent) return;
  const Tensor arranged = broadcast_to(convert(cotangent, value.dtype()), value.shape());
  Tensor& total = cotangents[value];
  total = total ? total + arranged : arranged;
}

// Counted loops usually run no step. Their gradients wait until the rest of each sum is there, and
// then add to it, so that they cost no pass of their own over the constants.
struct WaitingLoop {
  const TapeEntry* entry;
  Tensors arriving;
};

// Runs those that read a result of `source`, or with none, all.
void run_waiting(std::vector<WaitingLoop>& waiting, TensorMap& cotangents, const Node* source) {
  const auto is_from_source = [&](const Tensor& x) { return &x.node() == source; };
  for (ptrdiff_t n = std::ssize(waiting); n-- > 0;) {
    const auto& [entry, arriving] = waiting[n];
    const Node& node = entry->first_result.node();
    const auto& scan = std::get<op::Scan>(node.op);
    const std::span<const Tensor> constants = std::span(node.inputs).first(scan.constants);
    if (source != nullptr && std::ranges::none_of(constants, is_from_source)) continue;
    const AttributedTo named(Provenance{node.provenance.layer, Provenance::Pass::kBackward});
    Tensors totals;
    for (const Tensor& value : constants) {
      totals.push_back(found_or(cotangents, value));
      cotangents.erase(value);
    }
    totals = add_counted_gradients(scan, entry->operands, entry->wanted, arriving, totals);
    for (size_t i = 0; i < totals.size(); ++i) accumulate(cotangents, node.inputs[i], totals[i]);
    waiting.erase(waiting.begin() + n);
  }
}

Tensors run_backward(const std::vector<TapeEntry>& tape, const Tensors& outputs,
                     const Tensors& inputs, const Tensors& seeds) {
  TensorMap cotangents;
  for (size_t i = 0; i < outputs.size(); ++i) accumulate(cotangents, outputs[i], seeds.at(i));
  std::vector<WaitingLoop> waiting;
  for (auto entry = tape.rbegin(); entry != tape.rend(); ++entry) {
    const Node& node = entry->first_result.node();
    run_waiting(waiting, cotangents, &node);
    Tensors arriving;
    for (int i = 0; i < std::ssize(node.types); ++i) {
      arriving.push_back(found_or(cotangents, entry->first_result.sibling(i)));
    }
    if (std::count(arriving.begin(), arriving.end(), Tensor()) == std::ssize(arriving)) continue;
    const AttributedTo source(Provenance{node.provenance.layer, Provenance::Pass::kBackward});
    const Tensors leaving = entry->pullback(arriving);
    for (size_t i = 0; i < leaving.size(); ++i) {
      if (entry->wanted[i]) accumulate(cotangents, node.inputs[i], leaving[i]);
    }
    if (const auto* scan = node.as<op::Scan>(); scan != nullptr && scan->usual_steps)
      waiting.push_back({&*entry, std::move(arriving)});
  }
  run_waiting(waiting, cotangents, nullptr);
  Tensors gradients;
  for (const Tensor& value : inputs) gradients.push_back(found_or(cotangents, value));
  return gradients;
}

}  // namespace

Linearized linearize(const Tensors& outputs, const Tensors& inputs) {
  const TensorSet sources(inputs.begin(), inputs.end());
  TensorSet active = sources;
  TensorMap rebuilt;
  std::vector<TapeEntry> tape;
  const auto is_source = [&](const Tensor& value) { return sources.contains(value); };
  for (const Tensor& first : schedule(outputs, is_source)) {
    const Node& node = first.node();
    Tensors operands;
    std::vector<bool> wanted;
    for (const Tensor& operand : node.inputs) {
      operands.push_back(found_or(rebuilt, operand, operand));
      wanted.push_back(active.contains(operand) && !node.is<op::StopGradient>());
    }
    const bool is_active = std::find(wanted.begin(), wanted.end(), true) != wanted.end();
    if (!is_active && operands == node.inputs) continue;
    const AttributedTo source(node.provenance);

    const Linearized linear = is_active ? linearize_node(node.op, operands, wanted)
                                        : Linearized{emit(node.op, operands), nullptr};
    for (int i = 0; i < std::ssize(node.types); ++i) {
      rebuilt[first.sibling(i)] = linear.outputs.at(i);
      if (is_active && is_float(node.types[i].dtype)) active.insert(first.sibling(i));
    }
    if (is_active) tape.push_back({first, std::move(wanted), linear.pullback, operands});
  }

  Linearized result;
  for (const Tensor& value : outputs) result.outputs.push_back(found_or(rebuilt, value, value));
  result.pullback = [tape = std::move(tape), outputs, inputs](const Tensors& seeds) {
    return run_backward(tape, outputs, inputs, seeds);
  };
  return result;
}

ValueAndGradients value_and_gradients(const Tensors& outputs, const Tensors& inputs) {
  if (outputs.at(0).type() != TensorType{DType::kFloat32, {}}) {
    fail("a loss must be a float32 scalar, not {}", outputs[0].type().to_string());
  }
  const Linearized linear = linearize(outputs, inputs);
  Tensors seeds(outputs.size());
  seeds[0] = scalar(1);
  Tensors gradients = linear.pullback(seeds);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i]) gradients[i] = zeros(inputs[i].type());
  }
  return {linear.outputs, gradients};
}

}  // namespace weft
