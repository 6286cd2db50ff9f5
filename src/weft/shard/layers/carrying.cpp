#include "weft/shard/layers/carrying.h"

#include <algorithm>
#include <map>

#include "weft/graph/ops.h"

namespace weft {
namespace {

// The first and the last step do work that is thrown away: their indices are clamped, so the last
// fetches its own weights again, and the first reduces zeros into a place that the second refills.
class Carrier {
 public:
  explicit Carrier(OpenLoop open)
      : open_(std::move(open)),
        loop_(open_.loop),
        scan_(open_.scan),
        given_(open_.given()),
        direction_(scan_.reverse ? -1 : 1),
        outputs_(open_.outputs) {}

  Tensors finish() {
    std::vector<WrittenLayer> layers = open_.layers;
    const bool is_one_layer = layers.size() == 1;
    if (!layers.empty()) {
      layers.insert(layers.begin(), carry_gradients(open_.layers.back().reductions));
      layers.push_back(carry_weights(open_.layers.front().fetched));
    }
    const Tensors built = with_staggered_collectives(outputs_, layers, given_);
    const size_t own = open_.outputs.size();
    for (size_t i = 0; i < carried_.size(); ++i) loop_.set_next(carried_[i], built[own + i]);
    for (int i = 0; i < static_cast<int>(own); ++i) {
      if (i < scan_.carries) {
        loop_.set_next(open_.entered[scan_.constants + i], built[i]);
      } else if (stacks_.contains(i)) {
        loop_.set_next(stacks_.at(i), built[i]);
      } else {
        loop_.collect(built[i]);
      }
    }
    loop_.finish();
    return results(built, is_one_layer && !carried_.empty());
  }

 private:
  Tensor end_index(bool is_first) const {
    return scalar(is_first == scan_.reverse ? static_cast<double>(scan_.steps.size - 1) : 0,
                  DType::kInt32);
  }

  Tensor carry(const Tensor& initial, const Tensor& next) {
    outputs_.push_back(next);
    return carried_.emplace_back(loop_.carry(initial));
  }

  // The first layer's fetches, as they would be at another step.
  WrittenLayer fetches_at(const Tensors& fetched, const Tensor& index) const {
    WrittenLayer layer;
    TensorMap bound = open_.given();
    for (size_t i = scan_.constants + scan_.carries; i < open_.entered.size(); ++i) {
      layer.fetch_sources.push_back(bound[open_.entered[i]] =
                                        pick(open_.operands[i], scan_.steps.axis, index));
    }
    layer.fetched = replay(fetched, std::move(bound));
    return layer;
  }

  WrittenLayer carry_weights(const Tensors& fetched) {
    const WrittenLayer first = fetches_at(fetched, end_index(true));
    WrittenLayer next = fetches_at(fetched, loop_.index() + direction_);
    for (size_t i = 0; i < fetched.size(); ++i)
      given_[fetched[i]] = carry(first.fetched[i], next.fetched[i]);
    return next;
  }

  // Each result that follows from `reductions` becomes a carried stack, filled one step late.
  WrittenLayer carry_gradients(const Tensors& reductions) {
    const Tensors& outputs = open_.outputs;
    const TensorSet late = downstream_of(reductions, outputs);
    const auto is_late = [&](const Tensor& x) { return late.contains(x); };
    if (std::any_of(outputs.begin(), outputs.begin() + scan_.carries, is_late)) return {};
    for (const Tensor& first : schedule(outputs, std::not_fn(is_late))) {
      for (const Tensor& x : first.node().inputs) {
        if (!is_late(x) && !x.node().is<op::Constant>() && !waiting_.contains(x))
          waiting_[x] = carry(zeros(x.type()), x);
      }
    }
    WrittenLayer previous;
    TensorMap bound = waiting_;
    for (int i = scan_.carries; i < std::ssize(outputs); ++i) {
      if (!is_late(outputs[i])) continue;
      const Tensor& part = previous.reduced.emplace_back(replay_into({outputs[i]}, bound)[0]);
      stacks_[i] = loop_.carry(zeros({part.dtype(), Shape{scan_.steps} + part.shape()}));
      outputs_[i] = update_slice(stacks_[i], scan_.steps.axis, part, loop_.index() - direction_);
    }
    return previous;
  }

  Tensors results(const Tensors& built, bool needs_two_buffers) const {
    const Tensor any = carried_.empty() ? Tensor() : loop_.last(carried_[0]);
    Tensors remade;
    // XLA would inline a loop that is left with one step.
    if (needs_two_buffers && scan_.steps.size >= 4) {
      op::Scan doubled = std::get<op::Scan>(any.node().op);
      doubled.is_double_buffered = true;
      remade = emit(doubled, any.node().inputs);
    }
    const auto final = [&](const Tensor& x) { return remade.empty() ? x : remade[x.index()]; };
    TensorMap bound;
    for (const auto& [value, carried] : waiting_) bound[value] = final(loop_.last(carried));
    Tensors results;
    for (int i = 0; i < std::ssize(open_.outputs); ++i) {
      if (i < scan_.carries) {
        results.push_back(final(loop_.last(open_.entered[scan_.constants + i])));
      } else if (stacks_.contains(i)) {
        results.push_back(update_slice(final(loop_.last(stacks_.at(i))), scan_.steps.axis,
                                       replay_into({open_.outputs[i]}, bound)[0],
                                       end_index(false)));
      } else {
        results.push_back(final(loop_.stacked(built[i])));
      }
    }
    return results;
  }

  OpenLoop open_;
  Loop& loop_;
  const op::Scan& scan_;
  TensorMap given_;
  double direction_;
  Tensors outputs_;               // The body's, and then the next value of each of `carried_`.
  Tensors carried_;               // The weights and gradients that pass between steps.
  TensorMap waiting_;             // What the late reductions read, and the carry that holds it.
  std::map<int, Tensor> stacks_;  // By result.
};

}  // namespace

TensorMap OpenLoop::given() const {
  TensorMap same;
  for (const Tensor& operand : operands) same[operand] = operand;
  return same;
}

Tensors finish_with_carried_collectives(OpenLoop open) { return Carrier(std::move(open)).finish(); }

}  // namespace weft
