#include "weft/graph/experts.h"

#include "weft/graph/collectives.h"
#include "weft/graph/composites.h"
#include "weft/graph/ops.h"
#include "weft/graph/ragged_exchange.h"

namespace weft {
namespace {

constexpr Axis kTokens{"tokens"};
constexpr Axis kPicks{"token_picks"};
constexpr Axis kSlots{"slots"};  // A pick of a token.
constexpr Axis kRows{"sorted_rows"};
constexpr Axis kOnce{"once"};

Tensor once(const Tensor& x) { return broadcast_to(x, Shape{kOnce(1)} + x.shape()); }

// A row for each of the tokens' picks, in the order of their experts. Picks of none come last.
class Sorting {
 public:
  // `choices` is [picks, tokens]. Whatever names none of `experts` is none.
  Sorting(const Tensor& choices, Dim experts)
      : slots_(choices.shape()),
        rows_(kRows(slots_[1].size * std::min(slots_[0].size, experts.size))) {
    const auto none = static_cast<double>(experts.size);
    const Tensor index = merge_axes(choices, slots_.axes(), kSlots) - 1;
    keys_ = select(less(index, 0), none, minimum(index, none));
    const Tensor order = sort_order(keys_);
    slot_of_row_ = resized(rename(order, kSlots, kRows), rows_);
    row_of_slot_ = sort_order(order);
    sizes_ = sum(equal(iota(experts), keys_), {kSlots});
  }

  const Tensor& sizes() const { return sizes_; }
  Tensor experts_of_rows() const { return take(keys_, kSlots, slot_of_row_); }

  Tensor rows_of_tokens(const Tensor& x) const {
    return emit(op::Regroup{}, {x, token_of_row(), rows_of_token()})[0];
  }

  // Each token gets the sum of its rows.
  Tensor tokens_of_rows(const Tensor& rows) const {
    return emit(op::Regroup{}, {rows, rows_of_token(), token_of_row()})[0];
  }

  Tensor rows_of_picks(const Tensor& x) const {
    return emit(op::Regroup{},
                {merge_axes(x, slots_.axes(), kSlots), once(slot_of_row_), once(row_of_slot_)})[0];
  }

 private:
  Tensor token_of_row() const { return once(remainder(slot_of_row_, slots_[1].size)); }
  Tensor rows_of_token() const { return split_axis(row_of_slot_, kSlots, slots_); }

  Shape slots_;
  Dim rows_;
  Tensor keys_;
  Tensor slot_of_row_;
  Tensor row_of_slot_;
  Tensor sizes_;
};

Tensor weighted(const Tensor& x, const Tensor& weights) {
  return weights ? convert(x * weights, x.dtype()) : x;
}

class Dispatch {
 public:
  Dispatch(const op::Experts& op, const Tensors& operands)
      : op_(op), in_(operands), experts_(operands[3].shape()[0]) {}

  // On the experts that are here. Weighing the hidden values, rather than the outputs, spares the
  // backward pass the outputs.
  Tensor run(const Tensor& x, const Tensor& choices, const Tensor& weights) const {
    const Sorting sorting(choices, experts_);
    const Tensor by_row = weights ? sorting.rows_of_picks(weights) : Tensor();
    const Tensor rows = weighted(sorting.rows_of_tokens(x), op_.weighs_inputs ? by_row : Tensor());
    // With even routing, as many rows arrive as the device's own tokens send.
    const op::GroupedDot product = {{},
                                    std::min(1.0, static_cast<double>(in_[1].shape().elements()) /
                                                      static_cast<double>(rows.shape()[0].size))};
    const auto project = [&](int index) {
      Tensor y = emit(product, {rows, in_[3 + index], sorting.sizes()})[0];
      if (in_.size() > 6) y = y + take(in_[6 + index], experts_.axis, sorting.experts_of_rows());
      const std::string name = "mlpwi_" + std::to_string(index);
      return keepable(keepable(keepable(y, "moe_" + name), name), "mlpwi");
    };
    const Tensor gate = project(0);
    const Tensor hidden =
        weighted(expert_unit(op_.unit, gate, project(1)), op_.weighs_inputs ? Tensor() : by_row);
    return sorting.tokens_of_rows(emit(product, {hidden, in_[5], sorting.sizes()})[0]);
  }

  Tensor in_a_ring(const Tensor& x, const Tensor& choices, const Tensor& weights,
                   const DeviceGroup& group) const {
    const auto of_all = [&](const Tensor& own) {
      return vary(all_gather(own, kTokens(x.shape()[0].size * group.size()), group), group);
    };
    const Tensor first = device_index(group) * static_cast<double>(experts_.size);
    return reduce_scatter(run(of_all(x), of_all(choices) - first, of_all(weights)), kTokens, group);
  }

  // No token is dropped, so there is room for every device's to choose the experts of one.
  Tensor by_all_to_all(const Tensor& x, const Tensor& choices, const Tensor& weights,
                       const DeviceGroup& group) const {
    const Dim senders = Axis{"senders"}(group.size());
    const Dim receivers = Axis{"receivers"}(group.size());
    const Sorting sorting(choices, experts_.axis(group.size() * experts_.size));
    const Tensor sizes = all_gather(
        split_axis(sorting.sizes(), experts_.axis, {senders.axis(1), receivers, experts_}), senders,
        group);
    const Tensor lengths = sum(sizes, {experts_.axis});
    const int64_t longest = x.shape()[0].size * std::min(choices.shape()[0].size, experts_.size);

    const Tensor by_row = sorting.rows_of_picks(weights);
    const Tensor sent = weighted(sorting.rows_of_tokens(x), op_.weighs_inputs ? by_row : Tensor());
    const Tensor arrived = rename(
        ragged_all_to_all(sent, lengths, {group, group.size() * longest, longest}), kRows, kTokens);

    const Tensor runs = merge_axes(pick(sizes, receivers.axis, device_index(group)),
                                   {senders.axis, experts_.axis}, kSlots);
    const Tensor own_run = run_of(iota(arrived.shape()[0]), runs);
    const Tensor own_choices = select(less(own_run, static_cast<double>(runs.shape().elements())),
                                      remainder(own_run, experts_.size) + 1, 0);
    const Tensor results = rename(run(arrived, once(own_choices), {}), kTokens, kRows);

    const Tensor returned = ragged_all_to_all(results, move_last(lengths, {senders.axis}),
                                              {group, sent.shape()[0].size, longest});
    return sorting.tokens_of_rows(weighted(returned, op_.weighs_inputs ? Tensor() : by_row));
  }

 private:
  const op::Experts& op_;
  const Tensors& in_;
  Dim experts_;
};

}  // namespace

Tensor experts(const Tensor& x, const ExpertChoices& choices, const ExpertWeights& weights,
               const op::Experts& op, Where where) {
  const Shape tokens = x.shape().without({x.shape().back().axis});
  const Shape picks = tokens + choices.experts.shape().without(tokens.axes());
  Tensors operands = {x,
                      broadcast_to(choices.experts, picks, where),
                      broadcast_to(choices.weights, picks, where),
                      weights.gate,
                      weights.up,
                      weights.down};
  if (weights.gate_bias) operands.insert(operands.end(), {weights.gate_bias, weights.up_bias});
  return emit(op, std::move(operands), where)[0];
}

Tensor expert_unit(const ExpertUnit& unit, const Tensor& x, const Tensor& up) {
  constexpr double kSharpness = 1.702;
  const Tensor gate = unit.limit > 0 ? minimum(x, unit.limit) : x;
  const Tensor linear = unit.limit > 0 ? maximum(minimum(up, unit.limit), -unit.limit) : up;
  if (!unit.is_shifted) return gated_activation(unit.gate, gate, linear);
  const Tensor wide = widened(gate);
  return convert(wide * sigmoid(wide * kSharpness) * (widened(linear) + 1), x.dtype());
}

Tensor dispatched_experts(const op::Experts& op, const Tensors& operands,
                          const ExpertExchange& exchange) {
  const Shape& whole = operands[0].shape();
  const auto by_token = [&](int operand) {
    return merge_axes(operands[operand], {whole[0].axis, whole[1].axis}, kTokens);
  };
  const auto by_pick = [&](int operand) {
    return move_last(rename(by_token(operand), operands[1].shape()[2].axis, kPicks), {kTokens});
  };
  const Dispatch dispatch(op, operands);
  const Tensor x = by_token(0);
  const Tensor choices = by_pick(1);
  const Tensor weights = by_pick(2);
  const DeviceGroup& group = exchange.group;
  const Tensor y = group.size() == 1  ? dispatch.run(x, choices, weights)
                   : exchange.is_ring ? dispatch.in_a_ring(x, choices, weights, group)
                                      : dispatch.by_all_to_all(x, choices, weights, group);
  return split_axis(y, kTokens, {whole[0], whole[1]});
}

Function with_experts_dispatched(const Function& function) {
  return rewrite_all(function, [](const Node& node, const Tensors& inputs) {
    const auto* mixture = node.as<op::Experts>();
    return mixture == nullptr ? emit(node.op, inputs)
                              : Tensors{dispatched_experts(*mixture, inputs)};
  });
}

}  // namespace weft
