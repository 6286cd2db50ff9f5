#pragma once

#include "weft/plan/hlo/stream.h"
#include "weft/plan/hlo/transfers.h"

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

}  // namespace weft::plan::hlo
