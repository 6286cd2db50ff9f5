#pragma once

#include <map>
#include <optional>
#include <vector>

#include "weft/backend/cpu/lower.h"

namespace weft::cpu {

// For each output that is state, the input whose memory it must end up in.
using StatePairs = std::map<int, int>;

inline constexpr int kInArena = -1;

// A port is one of the function's inputs or, numbered after them, one of its outputs.
struct Location {
  int port = kInArena;
  int64_t offset = 0;
};

// A step whose values have become indices into StoragePlan::locations.
struct Call {
  std::function<void(const Arguments&)> run;
  std::vector<int> operands;
  std::vector<int> results;
  std::optional<int> scratch;
  // For profiles: what it computes or waits for, and the least that it reads and writes.
  Tensor subject;
  int64_t bytes = 0;
};

struct StoragePlan {
  std::vector<Call> calls;
  std::vector<Location> locations;
  Workspace workspace;
};

// Decides where each value lives: over an operand that dies, straight in an output, or in the
// arena. Inputs that are not state are never written.
StoragePlan plan_storage(const Function& function, std::vector<Step> steps,
                         const StatePairs& state);

}  // namespace weft::cpu
