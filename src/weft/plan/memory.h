#pragma once

#include <array>

#include "weft/plan/workload.h"

namespace weft::plan {

// What a device holds when it holds the most, and the most that its host holds for it.
struct Memory {
  int64_t& operator[](Use use) { return bytes[static_cast<size_t>(use)]; }
  int64_t operator[](Use use) const { return bytes[static_cast<size_t>(use)]; }
  int64_t on_device() const;

  std::array<int64_t, static_cast<size_t>(Use::kHost) + 1> bytes = {};
};

// A value lives from the task that writes it to the last that reads it.
Memory peak_memory(const Workload& workload);

}  // namespace weft::plan
