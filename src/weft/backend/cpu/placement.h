#pragma once

#include <sched.h>

#include <set>
#include <vector>

#include "weft/backend/cpu/machine.h"
#include "weft/backend/cpu/pages.h"

// Keeps a device's threads and memory together, on a machine with several memory nodes.
namespace weft::cpu {

struct Placement {
  // Its node, or else spread evenly over its nodes.
  void apply_to(const Pages& pages) const;

  std::vector<MemoryNode> node_of_thread;  // Empty if the kernel is left to choose.
};

// For `devices` that divide `cores`, whichever processes they are in. None is placed if the cores
// are of one node, or if the threads would leave most of them to other jobs.
std::vector<Placement> place_devices(std::vector<MemoryNode> nodes, const std::set<int>& cores,
                                     int devices, int threads_each);

// Moves the calling thread's pool to its nodes, unless OMP_PROC_BIND or OMP_PLACES binds it. The
// calling thread comes back at the end, because the threads that it starts inherit its cores.
class PlacedThreads {
 public:
  explicit PlacedThreads(const Placement& placement);
  PlacedThreads(const PlacedThreads&) = delete;
  ~PlacedThreads();

 private:
  std::optional<cpu_set_t> own_cores_;
};

}  // namespace weft::cpu
