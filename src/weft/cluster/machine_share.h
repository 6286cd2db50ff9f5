#pragma once

#include <set>
#include <string>
#include <vector>

#include "weft/cluster/processes.h"

namespace weft {

// Where a rank runs.
struct RankPlace {
  std::string machine;
  std::set<int> cores;  // Those that it is bound to.
  int machine_cores;    // Those that it could be bound to.
};

// A rank's share of its machine.
struct MachineShare {
  int ranks = 1;  // On that machine.
  int threads = 1;
  int idle_cores = 0;   // That no rank is bound to, on all machines together.
  std::set<int> cores;  // That it is bound to.
  int rivals = 1;       // The ranks on any of those, with itself.
  int turn = 0;         // Its place among them.
};

// Ranks that are bound to the same cores divide them.
MachineShare share_of(const std::vector<RankPlace>& places, int rank);

MachineShare find_machine_share(Processes& processes);

}  // namespace weft
