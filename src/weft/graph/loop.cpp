#include "weft/graph/loop.h"

#include <algorithm>

#include "weft/graph/function.h"
#include "weft/graph/ops.h"
#include "weft/graph/type_rules.h"

namespace weft {

Loop::Loop(Dim steps, RematPolicy remat, bool reverse)
    : steps_(steps), remat_(std::move(remat)), reverse_(reverse), first_order_(next_node_order()) {}

void Loop::run_only(const Tensor& count, double usually) {
  count_ = count;
  usual_steps_ = usually;
}

Tensor Loop::carry(const Tensor& initial) {
  Tensor inner = input("", initial.type());
  carries_.push_back({initial, inner});
  next_[inner] = inner;
  return inner;
}

void Loop::set_next(const Tensor& carried, const Tensor& next, Where where) {
  if (!next_.contains(carried)) fail_operation("set_next", "not a carried value", {}, where);
  next_[carried] = broadcast_to(next, carried.shape(), where);
}

Tensor Loop::slice(const Tensor& stacked, Where where) {
  const Shape part =
      checked("slice", {stacked}, where, [&] { return stacked.shape().replaced(steps_.axis, {}); });
  Tensor inner = input("", {stacked.dtype(), part});
  slices_.push_back({broadcast_to(stacked, Shape{steps_} + part, where), inner});
  return inner;
}

Tensor Loop::index() {
  if (!index_) index_ = slice(iota(steps_));
  return index_;
}

void Loop::collect(const Tensor& value) {
  if (std::ranges::count(collected_, value) == 0) collected_.push_back(value);
}

void Loop::finish() {
  Tensors results;
  TensorSet own_inputs;
  for (const Binding& carry : carries_) {
    results.push_back(next_.at(carry.inner));
    own_inputs.insert(carry.inner);
  }
  for (const Binding& part : slices_) own_inputs.insert(part.inner);
  results.insert(results.end(), collected_.begin(), collected_.end());

  // What the body reads from outside becomes the loop's constants.
  const auto is_outer = [&](const Tensor& value) {
    const Node& node = value.node();
    return node.order < first_order_ || (node.is<op::Input>() && !own_inputs.contains(value));
  };
  Tensors operands;
  Function body;
  TensorMap captured;
  TensorSet used;
  const auto note_use = [&](const Tensor& value) {
    if (!used.insert(value).second || !is_outer(value)) return;
    operands.push_back(value);
    body.inputs.push_back(captured[value] = input("", value.type()));
  };
  if (count_) note_use(count_);
  for (const Tensor& value : schedule(results, is_outer)) {
    for (const Tensor& operand : value.node().inputs) note_use(operand);
  }
  for (const Tensor& result : results) note_use(result);
  const int constants = static_cast<int>(operands.size());
  const int carries = static_cast<int>(carries_.size());

  std::erase_if(slices_, [&](const Binding& part) { return !used.contains(part.inner); });
  for (const std::vector<Binding>* bindings : {&carries_, &slices_}) {
    for (const Binding& binding : *bindings) {
      operands.push_back(binding.outer);
      body.inputs.push_back(binding.inner);
    }
  }
  body.outputs = replay(results, std::move(captured));

  const Tensors outputs =
      emit(op::Scan{std::make_shared<const Function>(std::move(body)), steps_, constants, carries,
                    reverse_, remat_, stages_, count_ ? std::optional(usual_steps_) : std::nullopt},
           std::move(operands));
  for (int i = 0; i < carries; ++i) last_[carries_[i].inner] = outputs[i];
  for (size_t i = 0; i < collected_.size(); ++i) stacks_[collected_[i]] = outputs[carries + i];
}

Tensors Loop::enter_like(const op::Scan& scan, const Tensors& operands) {
  if (scan.usual_steps) run_only(operands[0], *scan.usual_steps);
  Tensors entered = operands;
  for (int i = scan.constants; i < std::ssize(operands); ++i)
    entered[i] = i < scan.constants + scan.carries ? carry(operands[i]) : slice(operands[i]);
  return entered;
}

Tensors Loop::finish_like(const op::Scan& scan, const Tensors& entered, Tensors outputs) {
  for (int i = 0; i < std::ssize(outputs); ++i)
    i < scan.carries ? set_next(entered[scan.constants + i], outputs[i]) : collect(outputs[i]);
  finish();
  for (int i = 0; i < std::ssize(outputs); ++i)
    outputs[i] = i < scan.carries ? last(entered[scan.constants + i]) : stacked(outputs[i]);
  return outputs;
}

}  // namespace weft
