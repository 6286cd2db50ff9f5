#include "weft/plan/dataflow.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>

namespace weft::plan {
namespace {

using Signature = std::vector<int64_t>;

// What tells a node from others of its kind on the same operands, if it is one that is often
// repeated. Axes go by position, since XLA does not see their names.
std::optional<Signature> signature_of(const Node& node) {
  const TensorType& type = node.types[0];
  Signature signature = {static_cast<int64_t>(node.op.index()), static_cast<int64_t>(type.dtype),
                         type.shape.rank()};
  for (const Dim& dim : type.shape) signature.push_back(dim.size);
  if (const auto* elementwise = node.as<op::Elementwise>()) {
    signature.push_back(static_cast<int64_t>(elementwise->fn));
  } else if (const auto* constant = node.as<op::Constant>()) {
    if (constant->values.size() != 1) return std::nullopt;
    signature.push_back(std::bit_cast<int64_t>(constant->values[0]));
  } else if (node.is<op::Broadcast, op::Reduce>()) {
    for (const Dim& dim : node.inputs[0].shape())
      signature.push_back(type.shape.has(dim.axis) ? type.shape.index_of(dim.axis) : -1);
    if (const auto* reduce = node.as<op::Reduce>())
      signature.push_back(static_cast<int64_t>(reduce->kind));
  } else if (!node.is<op::Convert, op::Reshape, op::Iota, op::Slice>()) {
    return std::nullopt;
  }
  return signature;
}

const op::Scan* single_step(const Node& node) {
  const auto* scan = node.as<op::Scan>();
  return scan != nullptr && scan->steps.size == 1 && !scan->usual_steps ? scan : nullptr;
}

bool has_single_steps(const Function& function) {
  return std::ranges::any_of(schedule(function.outputs), [](const Tensor& first) {
    const auto* scan = first.node().as<op::Scan>();
    return scan != nullptr &&
           (single_step(first.node()) != nullptr || has_single_steps(*scan->body));
  });
}

}  // namespace

Dataflow::Dataflow(const Function& function, const Manner& manner) : is_xla_(manner.is_xla) {
  Tensors all = schedule(function.outputs);
  if (is_xla_) find_repeats(all);
  TensorSet needed;
  for (const Tensor& output : function.outputs) {
    outputs_.insert(source(output));
    needed.insert(source(output).sibling(0));
  }
  std::ranges::reverse(all);
  for (const Tensor& first : all) {
    if (!needed.contains(first) || first.node().is<op::Input>()) continue;
    nodes_.push_back(first);
    for (const Tensor& input : first.node().inputs) {
      const Tensor operand = source(input);
      needed.insert(operand.sibling(0));
      Tensors& readers = readers_[operand];
      if (readers.empty() || readers.back() != first) readers.push_back(first);
    }
  }
  std::ranges::reverse(nodes_);
}

// Value numbering.
void Dataflow::find_repeats(const Tensors& all) {
  std::unordered_map<Tensor, int64_t, TensorHash> numbers;
  std::map<Signature, Tensor> known;
  int64_t count = 0;
  for (const Tensor& first : all) {
    const Node& node = first.node();
    if (node.is<op::Label, op::StopGradient, op::Vary>()) {
      numbers[first] = numbers.at(node.inputs[0]);
      continue;
    }
    for (int i = 0; i < std::ssize(node.types); ++i) numbers[first.sibling(i)] = count++;
    std::optional<Signature> signature = signature_of(node);
    if (!signature) continue;
    for (const Tensor& input : node.inputs) signature->push_back(numbers.at(input));
    const Tensor& original = known.emplace(std::move(*signature), first).first->second;
    numbers[first] = numbers.at(original);
    // A broadcast is made anew for each use, as when it fills a buffer.
    if (original != first && !node.is<op::Broadcast, op::Reshape>()) originals_[first] = original;
  }
}

// XLA picks layouts so that most changes of order are free.
bool Dataflow::is_alias(const Node& node) const {
  if (node.is<op::Broadcast>())
    return is_xla_ && node.inputs[0].shape().elements() == node.types[0].shape.elements();
  return weft::is_alias(node);
}

Tensor Dataflow::source(Tensor x) const {
  while (is_alias(x.node())) x = Tensor(x.node().inputs[0]);
  const auto original = originals_.find(x);
  return original == originals_.end() ? x : original->second;
}

const Tensors& Dataflow::readers(const Tensor& x) const {
  static const Tensors kNone;
  const auto found = readers_.find(x);
  return found == readers_.end() ? kNone : found->second;
}

int64_t Dataflow::bytes_of(const Tensor& x) const {
  const auto is_narrow = [](const Tensor& reader) {
    const auto* dot = reader.node().as<op::Dot>();
    return dot != nullptr && is_scaled(dot->left);
  };
  const bool holds_codes = is_xla_ && x.node().is<op::Elementwise>() && !is_output(x) &&
                           std::ranges::all_of(readers(x), is_narrow);
  return holds_codes ? x.shape().elements() : x.type().bytes();
}

Function with_single_steps_inlined(const Function& function) {
  if (!has_single_steps(function)) return function;
  return rewrite_all(function, [](const Node& node, Tensors operands) {
    const op::Scan* scan = single_step(node);
    if (scan == nullptr) return emit(node.op, operands);
    // The printer's barrier, which keeps what the step recomputes apart from the first pass.
    if (scan->reverse && !scan->remat.keep_everything) operands = emit(op::Barrier{}, operands);
    for (size_t i = 0; i < operands.size(); ++i)
      operands[i] = emit(op::Reshape{scan->body->inputs[i].shape()}, {operands[i]})[0];
    Tensors results = call(*scan->body, operands);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = emit(op::Reshape{node.types[i].shape}, {results[i]})[0];
    return results;
  });
}

}  // namespace weft::plan
