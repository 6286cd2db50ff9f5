#pragma once

#include <span>
#include <vector>

#include "weft/backend/cpu/storage_plan.h"

namespace weft::cpu {

// A function, compiled: a fixed list of kernel calls on memory planned in advance.
class Routine {
 public:
  Routine(const Function& function, const StatePairs& state);

  const Workspace& workspace() const { return plan_.workspace; }

  // `ports` holds the addresses of the function's inputs and then of its outputs.
  void run(std::span<std::byte* const> ports, std::byte* arena, Device& device);

 private:
  StoragePlan plan_;
  std::vector<std::byte*> addresses_;
};

}  // namespace weft::cpu
