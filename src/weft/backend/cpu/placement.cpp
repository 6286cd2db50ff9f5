#include "weft/backend/cpu/placement.h"

#include <linux/mempolicy.h>
#include <omp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "weft/backend/cpu/parallel.h"

namespace weft::cpu {

// A container may forbid these calls, which changes nothing but speed.
void Placement::apply_to(const Pages& pages) const {
  if (node_of_thread.empty()) return;
  std::array<uint64_t, kMostMemoryNodes / 64> mask = {};
  for (const MemoryNode& node : node_of_thread)
    mask.at(node.number / 64) |= uint64_t{1} << node.number % 64;
  const bool has_one_node = node_of_thread.front().number == node_of_thread.back().number;
  syscall(SYS_mbind, pages.data(), pages.size(), has_one_node ? MPOL_PREFERRED : MPOL_INTERLEAVE,
          mask.data(), kMostMemoryNodes + 1, 0);
}

std::vector<Placement> place_devices(std::vector<MemoryNode> nodes, const std::set<int>& cores,
                                     int devices, int threads_each) {
  std::vector<const MemoryNode*> node_of_core;
  for (MemoryNode& node : nodes) {
    std::erase_if(node.cores, [&](int core) { return !cores.contains(core); });
    node_of_core.insert(node_of_core.end(), node.cores.size(), &node);
  }
  std::vector<Placement> placements(devices);
  const int64_t threads = int64_t{devices} * threads_each;
  const int64_t usable = std::ssize(node_of_core);
  if (usable == 0 || node_of_core.front() == node_of_core.back() || 2 * threads <= usable)
    return placements;
  for (int64_t thread = 0; thread < threads; ++thread) {
    placements[thread / threads_each].node_of_thread.push_back(
        *node_of_core[thread * usable / threads]);
  }
  return placements;
}

PlacedThreads::PlacedThreads(const Placement& placement) {
  const std::vector<MemoryNode>& nodes = placement.node_of_thread;
  if (nodes.empty() || omp_get_proc_bind() != omp_proc_bind_false) return;
  sched_getaffinity(0, sizeof(cpu_set_t), &own_cores_.emplace());
  const int threads = thread_count();
  for (int worker = 0; worker < threads; ++worker) {
    cpu_set_t cores = {};
    for (const int core : nodes[worker * nodes.size() / threads].cores) CPU_SET(core, &cores);
    bind_worker(worker, cores);
  }
}

PlacedThreads::~PlacedThreads() {
  if (own_cores_) sched_setaffinity(0, sizeof(cpu_set_t), &*own_cores_);
}

}  // namespace weft::cpu
