#pragma once

#include <optional>

#include "weft/plan/hlo/groups.h"
#include "weft/plan/hlo/kernels.h"
#include "weft/plan/hlo/stream.h"

namespace weft::plan::hlo {

// Puts one body's collectives and messages on its stream, and pairs each done with its start.
class Collectives {
 public:
  // `slices` has a device from each slice.
  Collectives(Stream& stream, GroupReader& groups, const DeviceGroup& slices)
      : stream_(stream), groups_(groups), slices_(slices) {}

  // The done of whatever gave `tuple` will wait for `awaited`.
  void begin(const Buffers& tuple, Buffers awaited);
  void finish(const Instruction& done, const Buffers& tuple);

  // A send or a recv, which gives `tuple`.
  void add_message(const Instruction& message, const Buffers& operands, const Buffers& tuple);
  // `own` is the rest of the kernel's work, with its reads and writes.
  void add_collectives(const Instruction& instruction, const Kernel& kernel, Task own);

 private:
  // Gives what its end is waited for by.
  Buffers run_aside(Task task, Pass pass);

  Stream& stream_;
  GroupReader& groups_;
  const DeviceGroup& slices_;
  // What ends each asynchronous operation: by the first array of its start, by its rendezvous, and
  // by the collective that several fusions share.
  std::unordered_map<int, Buffers> under_way_;
  std::unordered_map<std::string_view, Buffers> sent_;
  std::multimap<std::string, Buffers> spread_;
};

// The instructions that move data between devices, or to and from the host.

// Within a group of one device, it is a copy.
Task collective_task(const Instruction& collective, GroupReader& groups);

bool crosses_slices(const Instruction& instruction);

// For a send, or a recv from the host. Another recv only waits for its send, and gives nothing.
std::optional<Task> message_task(const Instruction& message, GroupReader& groups,
                                 const DeviceGroup& slices);

// What a recv shares with its send.
std::string_view rendezvous_of(const Instruction& message);

// Nothing unless it reads or writes the host's memory.
std::optional<Task> host_copy_task(const Instruction& instruction, const Kernel& kernel);

}  // namespace weft::plan::hlo
