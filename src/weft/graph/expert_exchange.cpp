// Brings each token to the devices that hold its experts, and their results back.
#include <algorithm>
#include <cmath>

#include "weft/base/arithmetic.h"
#include "weft/graph/collectives.h"
#include "weft/graph/expert_matmuls.h"
#include "weft/graph/ops.h"
#include "weft/graph/ragged_exchange.h"

namespace weft {
namespace moe {
namespace {

// Each expert's room in a batched matmul, over its even share. Empty rows are multiplied too.
constexpr double kRoomFactor = 1.125;
// If the worst case is no more than this, it is cheaper than a loop for overflow.
constexpr double kCheapWorstCase = 1.25;
// With so few rows, an accelerator's time goes to reading the weights.
constexpr int64_t kFewRows = 128;
// And with so few, to starting the exchange.
constexpr int64_t kSmallBuffer = 512;

int64_t scaled(int64_t rows, double factor, int64_t most) {
  const double wanted = std::ceil(static_cast<double>(rows) * factor);
  return static_cast<int64_t>(std::clamp(wanted, 1.0, static_cast<double>(most)));
}

// Rounds up to the rows that matmul kernels take at a time, if that adds little.
int64_t aligned(int64_t rows) {
  int64_t unit = 512;
  while (unit > 1 && 16 * unit > rows) unit /= 2;
  return round_up(rows, unit);
}

// The more experts a device has, the better their loads even out.
double default_factor(int64_t experts) { return std::min(2.0, 1 + 2 / std::sqrt(experts)); }

// `most_for_one` and `most` are the worst case, for an expert and for the device.
Load load_of(int64_t even, int64_t most_for_one, int64_t most, int64_t experts, double factor) {
  const int64_t share = ceil_div(even, experts);
  Load load = {even, most_for_one};
  load.buffer = aligned(scaled(even, factor > 0 ? factor : default_factor(experts), most));
  if (factor <= 0) load.buffer = std::max(load.buffer, kSmallBuffer);
  if (factor > 0 && factor < kRoomFactor) {
    load.room_for_one = aligned(scaled(share, factor, most));
  } else if (most_for_one <= scaled(share, kCheapWorstCase, most)) {
    load.room_for_one = most_for_one;
  } else {
    load.room_for_one = std::max(aligned(scaled(share, kRoomFactor, most)), kFewRows);
  }
  load.buffer = std::min(load.buffer, most);
  load.room_for_one = std::min(load.room_for_one, most_for_one);
  return load;
}

class Exchange {
 public:
  Exchange(const op::Experts& op, const Tensors& operands, const ExpertExchange& exchange,
           const Target& target)
      : op_(op),
        exchange_(exchange),
        group_(exchange.group),
        target_(target),
        local_(op,
               {operands[3], operands[4], operands[5], operands.size() > 6 ? operands[6] : Tensor(),
                operands.size() > 6 ? operands[7] : Tensor()},
               target) {
    const Shape& choices = operands[1].shape();
    const int64_t experts = local_.experts().size;
    const int64_t tokens = choices[0].size * choices[1].size;
    const int64_t from_each =
        op.capacity > 0 ? choices[0].size * std::min(op.capacity, choices[1].size) : tokens;
    longest_run_ = std::min(tokens * choices[2].size, from_each * experts);
    const int64_t most_for_one = group_.size() * from_each;
    load_ = load_of(choices.elements(), most_for_one, most_rows(), experts, exchange.buffer_factor);
    if (!op.is_batch_invariant) return;
    // In a later round a token would be summed in another order.
    constexpr int64_t kWholeTiles = 24;
    load_.buffer = most_rows();
    load_.room_for_one = round_up(most_for_one, target.needs_whole_row_tiles ? kWholeTiles : 1);
  }

  Tensor run(const RoutedTokens& tokens) const {
    if (group_.size() == 1) return local_.run(tokens, load_);
    return exchange_.is_ring ? in_a_ring(tokens) : by_all_to_all(tokens);
  }

 private:
  int64_t most_rows() const { return group_.size() * longest_run_; }

  Tensor in_a_ring(const RoutedTokens& tokens) const {
    const auto of_all = [&](const Tensor& own) {
      return vary(all_gather(own, kTokens(own.shape().size(kTokens) * group_.size()), group_),
                  group_);
    };
    const Tensor first = device_index(group_) * static_cast<double>(local_.experts().size);
    return reduce_scatter(
        local_.run({of_all(tokens.x), of_all(tokens.choices) - first, of_all(tokens.weights)},
                   load_),
        kTokens, group_);
  }

  // Each round fills every receiver's buffer with the next of its rows.
  Tensor by_all_to_all(const RoutedTokens& tokens) const {
    const Dim experts = local_.experts();
    const Dim senders = Axis{"senders"}(group_.size());
    const Dim receivers = Axis{"receivers"}(group_.size());
    const Sorting sorting(tokens.choices, experts.axis(group_.size() * experts.size));
    const RowMap sent = sorting.window(std::min(sorting.slots().elements(), most_rows()));
    const Tensor sizes =
        all_gather(split_axis(sorting.sizes(), experts.axis, {senders.axis(1), receivers, experts}),
                   senders, group_);
    const RaggedRuns runs = RaggedRuns::packed(sum(sizes, {experts.axis}));
    const Tensor arriving = merge_axes(pick(sizes, receivers.axis, device_index(group_)),
                                       {senders.axis, experts.axis}, kSlots);
    const int64_t rows = load_.buffer;
    const auto round = [&](const Tensor& first, const Load& load) {
      const Tensor run = run_of(iota(kTokens(rows)) + first, arriving);
      const Tensor choices = select(less(run, static_cast<double>(arriving.shape().elements())),
                                    remainder(run, experts.size) + 1, 0);
      return there_and_back(tokens, sent, runs.window(first, rows), once(choices), load);
    };

    Tensor y = round(scalar(0, DType::kInt32), load_);
    const int64_t most = ceil_div(most_rows(), rows) - 1;
    if (most == 0) return y;
    const Tensor fullest = max(sum(runs.lengths, {senders.axis}), {receivers.axis});
    // Only a few experts have rows left by then, which tiles suit.
    Load rest = load_;
    rest.room_for_one = 0;
    return plus_overflow_rounds(
        y, agreed(quotient(maximum(fullest - 1, 0), rows), most), most,
        ceil_div(std::min(load_.even, most_rows()), rows) - 1,
        [&](const Tensor& number) { return round(number * static_cast<double>(rows), rest); });
  }

  // The routers' weights travel too, so that the backward pass has no need of what comes back.
  Tensor there_and_back(const RoutedTokens& tokens, const RowMap& sent, const RaggedRuns& runs,
                        const Tensor& choices, Load load) const {
    const int64_t longest = std::min(longest_run_, load.buffer);
    const auto send = [&](const Tensor& rows) {
      return rename(ragged_all_to_all(rows, runs, {group_, load.buffer, longest}), kRows, kTokens);
    };
    const Tensor by_row = sent.rows_of_picks(tokens.weights);
    RoutedTokens arrived = {
        send(weighted(sent.rows_of_tokens(tokens.x), op_.weighs_inputs ? by_row : Tensor())),
        choices};
    if (!op_.weighs_inputs) {
      const Dim copies = Axis{"weight_copies"}(target_.least_ragged_columns);
      arrived.weights =
          once(pick(send(broadcast_to(by_row, by_row.shape() + Shape{copies})), copies.axis, 0));
    }
    load.even = std::min(load.even, load.buffer);
    load.most_for_one = std::min(load.most_for_one, load.buffer);
    const Tensor results = rename(local_.run(arrived, load), kTokens, kRows);
    return sent.tokens_of_rows(
        ragged_all_to_all(results, runs.reversed(), {group_, by_row.shape()[0].size, longest}));
  }

  // The rounds that this group needs, or if all devices must run alike, that any group does.
  Tensor agreed(const Tensor& count, int64_t most) const {
    if (!target_.needs_collectives_in_lockstep || exchange_.all_devices.size() == group_.size())
      return count;
    const Tensor is_needed = to_float(less(iota(Axis{"later_rounds"}(most)), count));
    return sum_all(less(0, all_reduce(is_needed, exchange_.all_devices)));
  }

  const op::Experts& op_;
  const ExpertExchange& exchange_;
  const DeviceGroup& group_;
  const Target& target_;
  LocalExperts local_;
  int64_t longest_run_ = 0;  // From one device to another.
  Load load_;
};

}  // namespace
}  // namespace moe

Tensor dispatched_experts(const op::Experts& op, const Tensors& operands,
                          const ExpertExchange& exchange, const Target& target) {
  using moe::kTokens;
  const Shape& whole = operands[0].shape();
  const auto by_token = [&](int operand) {
    return merge_axes(operands[operand], {whole[0].axis, whole[1].axis}, kTokens);
  };
  const auto by_pick = [&](int operand) {
    return move_last(rename(by_token(operand), operands[1].shape()[2].axis, moe::kPicks),
                     {kTokens});
  };
  const Tensors rounded =
      exchange.has_rounded_weights ? operands : with_rounded_weights(op, operands, target);
  const Tensor y =
      moe::Exchange(op, rounded, exchange, target).run({by_token(0), by_pick(1), by_pick(2)});
  return split_axis(y, kTokens, {whole[0], whole[1]});
}

}  // namespace weft
