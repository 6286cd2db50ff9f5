#include "weft/graph/function.h"

#include <algorithm>

namespace weft {

Tensors schedule(const Tensors& outputs, const std::function<bool(const Tensor&)>& is_given) {
  Tensors found;
  std::unordered_set<const Node*> seen;
  Tensors pending = outputs;
  while (!pending.empty()) {
    const Tensor value = std::move(pending.back());
    pending.pop_back();
    if ((is_given && is_given(value)) || !seen.insert(&value.node()).second) continue;
    found.push_back(value.sibling(0));
    pending.insert(pending.end(), value.node().inputs.begin(), value.node().inputs.end());
  }
  std::ranges::sort(found, {}, [](const Tensor& x) { return x.node().order; });
  return found;
}

Tensors replay(const Tensors& outputs, TensorMap replacements, const Rewriter& rewrite) {
  return replay_into(outputs, replacements, rewrite);
}

Tensors replay_into(const Tensors& outputs, TensorMap& replacements, const Rewriter& rewrite) {
  const auto is_replaced = [&](const Tensor& value) { return replacements.contains(value); };
  for (const Tensor& first : schedule(outputs, is_replaced)) {
    const Node& node = first.node();
    if (node.is<op::Input>()) {
      replacements.emplace(first, first);
      continue;
    }
    const AttributedTo source(node.provenance);
    const Tensors inputs = looked_up_in(replacements, node.inputs);
    const Tensors results = rewrite ? rewrite(node, inputs) : emit(node.op, inputs);
    for (int i = 0; i < std::ssize(node.types); ++i) {
      replacements.emplace(first.sibling(i), results.at(i));
    }
  }
  return looked_up_in(replacements, outputs);
}

TensorMap bound_inputs(const Function& function, const Tensors& arguments) {
  TensorMap bound;
  for (size_t i = 0; i < function.inputs.size(); ++i) bound[function.inputs[i]] = arguments.at(i);
  return bound;
}

Tensors call(const Function& function, const Tensors& arguments) {
  return replay(function.outputs, bound_inputs(function, arguments));
}

Function rewrite_all(const Function& function, const Rewriter& rewrite) {
  const Rewriter bodies_first = [&](const Node& node, const Tensors& inputs) {
    const auto* scan = node.as<op::Scan>();
    if (scan == nullptr) return rewrite(node, inputs);
    op::Scan rewritten = *scan;
    rewritten.body = std::make_shared<const Function>(rewrite_all(*scan->body, rewrite));
    return rewrite(Node{std::move(rewritten), node.inputs, node.types, node.order}, inputs);
  };
  return {function.inputs, replay(function.outputs, {}, bodies_first)};
}

bool is_alias(const Node& node) {
  return node.is<op::Reshape, op::Label, op::StopGradient, op::Vary>();
}

Tensor without_aliases(Tensor value) {
  while (is_alias(value.node())) value = Tensor(value.node().inputs[0]);
  return value;
}

int64_t uses_of(const Tensor& value, const Tensors& outputs) {
  int64_t uses = std::ranges::count(outputs, value);
  for (const Tensor& first : schedule(outputs))
    uses += std::ranges::count(first.node().inputs, value);
  return uses;
}

}  // namespace weft
