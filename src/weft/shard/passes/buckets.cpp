#include <algorithm>

#include "weft/shard/passes.h"

namespace weft {
namespace {

// Large enough to hide a message's latency, and small enough to leave work for it to overlap.
constexpr int64_t kBucketBytes = int64_t{4} << 20;

// Holds collectives back until one's result is needed or they fill a bucket. Only sums are held
// while real work goes on; the others were placed early in order to overlap it.
class Bucketer {
 public:
  Function rewrite(const Function& function) {
    for (const Tensor& first : schedule(function.outputs)) visit(first);
    flush();
    return {function.inputs, looked_up_in(rebuilt_, function.outputs)};
  }

 private:
  struct Held {
    Tensor result;
    int depth;  // The held collectives that must run before it.

    const op::Collective& op() const { return std::get<op::Collective>(result.node().op); }
  };

  void visit(const Tensor& first) {
    const Node& node = first.node();
    if (node.is<op::Input>()) {
      rebuilt_[first] = first;
    } else if (node.is<op::Collective>()) {
      hold(first);
    } else {
      const bool is_work = is_composite(node.op) || node.is<op::Dot, op::Scan>();
      const auto is_held = [&](const Tensor& value) { return !rebuilt_.contains(value); };
      const auto is_urgent = [](const Held& held) { return !held.op().sums(); };
      if (std::ranges::any_of(node.inputs, is_held) ||
          (is_work && std::ranges::any_of(held_, is_urgent))) {
        flush();
      }
      copy(first);
    }
  }

  void copy(const Tensor& first) {
    const AttributedTo source(first.node().provenance);
    Op operation = first.node().op;
    if (auto* scan = std::get_if<op::Scan>(&operation)) {
      scan->body = std::make_shared<const Function>(bucket_collectives(*scan->body));
    }
    const Tensors results = emit(std::move(operation), looked_up_in(rebuilt_, first.node().inputs));
    for (int i = 0; i < std::ssize(results); ++i) rebuilt_[first.sibling(i)] = results[i];
  }

  void hold(const Tensor& result) {
    const Tensor& operand = result.node().inputs[0];
    const auto source = std::ranges::find(held_, operand, &Held::result);
    held_.push_back({result, source == held_.end() ? 0 : source->depth + 1});
    bytes_ += operand.type().bytes();
    if (bytes_ >= kBucketBytes) flush();
  }

  void flush() {
    std::ranges::stable_sort(held_, {}, &Held::depth);
    while (!held_.empty()) {
      const Held leader = held_.front();
      const auto others = std::stable_partition(held_.begin(), held_.end(), [&](const Held& held) {
        return held.depth == leader.depth && held.op().kind == leader.op().kind &&
               held.op().group == leader.op().group && held.op().shift == leader.op().shift &&
               held.result.dtype() == leader.result.dtype();
      });
      const AttributedTo source(leader.result.node().provenance);
      op::Collective merged = leader.op();
      merged.routes.clear();
      Tensors operands;
      for (auto held = held_.begin(); held != others; ++held) {
        merged.routes.push_back(held->op().routes[0]);
        operands.push_back(held->result.node().inputs[0]);
      }
      const Tensors results = emit(merged, looked_up_in(rebuilt_, operands));
      for (size_t i = 0; i < results.size(); ++i) rebuilt_[held_[i].result] = results[i];
      held_.erase(held_.begin(), others);
    }
    bytes_ = 0;
  }

  TensorMap rebuilt_;
  std::vector<Held> held_;
  int64_t bytes_ = 0;
};

}  // namespace

Function bucket_collectives(const Function& function) { return Bucketer().rewrite(function); }

}  // namespace weft
