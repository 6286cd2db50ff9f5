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

Tensor ragged_all_to_all(const Tensor& rows, const Tensor& lengths, const op::RaggedAllToAll& op) {
  const Axis senders = lengths.shape()[0].axis;
  const Axis receivers = lengths.shape()[1].axis;
  const Tensor own = device_index(op.group);
  const auto as_sender = [&](const Tensor& table) {
    return rename(pick(table, senders, own), receivers, kMembers);
  };
  return emit(op, {rows, as_sender(running_sum(lengths, receivers) - lengths), as_sender(lengths),
                   as_sender(running_sum(lengths, senders) - lengths),
                   rename(pick(lengths, receivers, own), senders, kMembers), lengths})[0];
}

Tensor padded_all_to_all(const op::RaggedAllToAll& op, const Tensors& operands) {
  const Axis rows = operands[0].shape()[0].axis;
  const Tensor offset = iota(kInRun(op.longest_run));
  const Tensor sent = take(
      operands[0], rows,
      move_last(select(less(offset, operands[2]), operands[1] + offset, -1), {kMembers, kInRun}));
  const Tensor received = merge_axes(swapped(sent, op.group), {kMembers, kInRun}, kInRun);

  const Tensor row = iota(rows(op.result_rows));
  const Tensor sender = run_of(row, operands[4]);
  const Tensor start = take(swapped(operands[3], op.group), kMembers, sender);
  return take(received, kInRun, sender * static_cast<double>(op.longest_run) + row - start);
}

}  // namespace weft
