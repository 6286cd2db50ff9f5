#include "weft/graph/ragged_exchange.h"

#include "weft/graph/collectives.h"
#include "weft/graph/ops.h"

namespace weft {
namespace {

constexpr Axis kMembers{"members"};
constexpr Axis kSenders{"padded_senders"};
constexpr Axis kInRun{"in_run"};

// Member i's part of `x` goes to member i, and the result is by sender.
Tensor swapped(const Tensor& x, const DeviceGroup& group) {
  const Tensor arrived = all_to_all(broadcast_to(x, Shape{kSenders(1)} + x.shape()),
                                    kSenders(group.size()), kMembers, group);
  return rename(split_axis(arrived, kMembers, {}), kSenders, kMembers);
}

}  // namespace

Tensor run_of(const Tensor& indices, const Tensor& sizes) {
  const Axis runs = sizes.shape()[0].axis;
  return sum(logical_not(less(indices, running_sum(sizes, runs))), {runs});
}

RaggedRuns RaggedRuns::packed(const Tensor& lengths) {
  return {lengths, running_sum(lengths, lengths.shape()[1].axis) - lengths,
          running_sum(lengths, lengths.shape()[0].axis) - lengths};
}

RaggedRuns RaggedRuns::window(const Tensor& first, int64_t rows) const {
  const Tensor start = destinations - first;
  const auto rows_before = [&](int64_t row) {
    return minimum(maximum(static_cast<double>(row) - start, 0), lengths);
  };
  const Tensor skipped = rows_before(0);
  const Tensor kept = rows_before(rows) - skipped;
  // Even an empty run must start within its buffers.
  return {kept, select(kept, sources + skipped, 0), select(kept, start + skipped, 0)};
}

RaggedRuns RaggedRuns::reversed() const {
  const Axes senders = {lengths.shape()[0].axis};
  return {move_last(lengths, senders), move_last(destinations, senders),
          move_last(sources, senders)};
}

Tensor ragged_all_to_all(const Tensor& rows, const RaggedRuns& runs, const op::RaggedAllToAll& op) {
  const Axis senders = runs.lengths.shape()[0].axis;
  const Axis receivers = runs.lengths.shape()[1].axis;
  const Tensor own = device_index(op.group);
  const auto as_sender = [&](const Tensor& table) {
    return rename(pick(table, senders, own), receivers, kMembers);
  };
  return emit(op,
              {rows, as_sender(runs.sources), as_sender(runs.lengths), as_sender(runs.destinations),
               rename(pick(runs.lengths, receivers, own), senders, kMembers), runs.lengths,
               runs.sources, runs.destinations})[0];
}

RaggedRuns runs_of(const Tensors& operands) { return {operands[5], operands[6], operands[7]}; }

Tensor padded_all_to_all(const op::RaggedAllToAll& op, const Tensors& operands) {
  const Axis rows = operands[0].shape()[0].axis;
  const Tensor offset = iota(kInRun(op.longest_run));
  const Tensor sent = take(
      operands[0], rows,
      move_last(select(less(offset, operands[2]), operands[1] + offset, -1), {kMembers, kInRun}));
  const Tensor received = merge_axes(swapped(sent, op.group), {kMembers, kInRun}, kInRun);

  const Tensor starts = swapped(operands[3], op.group);
  const Tensor in_run = iota(rows(op.result_rows)) - starts;
  const Tensor is_in_run = less(in_run, operands[4]) - less(in_run, 0);
  const Tensor place = iota(starts.shape()[0]) * static_cast<double>(op.longest_run) + in_run;
  return take(received, kInRun, max(select(is_in_run, place, -1), {kMembers}));
}

}  // namespace weft
