#include "weft/plan/hlo/collectives.h"

#include "weft/base/text.h"
#include "weft/plan/hlo/fields.h"
#include "weft/plan/operation_work.h"

namespace weft::plan::hlo {
namespace {

struct TransferKind {
  std::string_view opcode;
  std::string_view between_slices;  // Its _xla_megascale_transfer_type.
  Activity activity;
};

// A broadcast brings each member as much as an all-gather does.
constexpr std::array<TransferKind, 7> kTransferKinds = {
    {{"all-reduce", "ALL_REDUCE", Activity::kAllReduce},
     {"all-gather", "ALL_GATHER", Activity::kAllGather},
     {"reduce-scatter", "REDUCE_SCATTER", Activity::kReduceScatter},
     {"all-to-all", "ALL_TO_ALL", Activity::kAllToAll},
     {"ragged-all-to-all", "RAGGED_ALL_TO_ALL", Activity::kAllToAll},
     {"collective-broadcast", "BROADCAST", Activity::kAllGather},
     {"collective-permute", "ONE_TO_ONE", Activity::kPermute}}};

Task task_of_kind(const TransferKind& kind, double bytes, const DeviceGroup& group) {
  Task task = transfer_task(kind.activity, bytes, group);
  if (kind.opcode == "collective-broadcast") task.name = "broadcast";
  return group.digits.empty() ? Task{.name = task.name, .bytes = 2 * bytes} : task;
}

Task host_task(bool to_host, double bytes) {
  return transfer_task(to_host ? Activity::kToHost : Activity::kFromHost, bytes);
}

std::string_view megascale_type(const Instruction& instruction) {
  return text_field(instruction.attribute("frontend_attributes"), "_xla_megascale_transfer_type");
}

}  // namespace

Task collective_task(const Instruction& collective, GroupReader& groups) {
  double given = 0;
  for (const Operand& operand : collective.operands) given += operand.shape->bytes;
  const double result = collective.result().bytes;
  // The larger side of a ragged all-to-all is only room.
  const double bytes = collective.opcode == "ragged-all-to-all"
                           ? std::min(collective.input(0).bytes, result)
                           : std::max(given, result);
  return task_of_kind(*std::ranges::find(kTransferKinds, collective.opcode, &TransferKind::opcode),
                      bytes, groups.group_of(collective));
}

bool crosses_slices(const Instruction& instruction) { return !megascale_type(instruction).empty(); }

std::optional<Task> message_task(const Instruction& message, GroupReader& groups,
                                 const DeviceGroup& slices) {
  const bool is_send = message.opcode == "send";
  const double bytes = message.shape.part(0).bytes;
  if (!crosses_slices(message) && message.attribute("is_host_transfer") == "true") {
    Task task = host_task(is_send, bytes);
    task.unpriced = "a callback on the host";
    return task;
  }
  if (!is_send) return std::nullopt;
  if (!crosses_slices(message))
    return task_of_kind(kTransferKinds.back(), bytes, groups.group_of(message));
  const auto* kind =
      std::ranges::find(kTransferKinds, megascale_type(message), &TransferKind::between_slices);
  if (kind != kTransferKinds.end()) {
    const int64_t parts = kind->opcode == "all-gather" ? slices.size() : 1;
    return task_of_kind(*kind, bytes * static_cast<double>(parts), slices);
  }
  Task task = task_of_kind(kTransferKinds.back(), bytes, slices);
  task.unpriced = fmt::format("the transfer {} between slices", excerpt(megascale_type(message)));
  return task;
}

std::string_view rendezvous_of(const Instruction& message) {
  return crosses_slices(message)
             ? text_field(message.attribute("frontend_attributes"), "_xla_host_transfer_rendezvous")
             : message.attribute("channel_id");
}

std::optional<Task> host_copy_task(const Instruction& instruction, const Kernel& kernel) {
  const auto is_on_host = [](const Shape& shape) {
    return shape.first_array().memory_space == kHostSpace;
  };
  double read = 0;
  for (size_t i = 0; i < instruction.operands.size(); ++i) {
    if (is_on_host(instruction.input(i)))
      read += kernel.read_shares[i] * instruction.input(i).bytes;
  }
  const bool to_host = is_on_host(instruction.result());
  if (!to_host && read == 0) return std::nullopt;
  Task task = host_task(to_host, to_host ? kernel.written_bytes : read);
  if ((to_host && read > 0) || !kernel.work.products.empty() || !kernel.work.unpriced.empty())
    task.unpriced = "computing in the host's memory";
  return task;
}

}  // namespace weft::plan::hlo
