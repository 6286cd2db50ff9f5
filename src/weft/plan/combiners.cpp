#include "weft/plan/gpu_schedule.h"

#include <algorithm>
#include <numeric>

namespace weft::plan {
namespace {

constexpr double kAllGatherBytes = 1 << 30;   // The threshold that Weft gives the compiler.
constexpr double kAllReduceBytes = 30 << 20;  // XLA's default.

// By kernel, those that wrote what it reads.
using Predecessors = std::vector<std::vector<size_t>>;

Predecessors predecessors_in(const std::vector<Kernel>& kernels, size_t values) {
  Predecessors all(kernels.size());
  std::vector<int64_t> writer(values, -1);
  for (size_t index = 0; index < kernels.size(); ++index) {
    for (const auto& [value, bytes] : kernels[index].recipe.reads) {
      if (writer[value] >= 0) all[index].push_back(writer[value]);
    }
    for (const int value : kernels[index].task.writes) writer[value] = static_cast<int64_t>(index);
  }
  return all;
}

// By kernel, the one whose place it shares. All-gathers meet at the first's place, and all-reduces
// at the last's, if nothing has read one by then.
std::vector<size_t> leaders_for(const CollectiveKind& kind, const std::vector<Kernel>& kernels,
                                const Predecessors& predecessors) {
  const bool gathers = kind.activity == Activity::kAllGather;
  const double most = gathers ? kAllGatherBytes : kAllReduceBytes;
  std::vector<std::vector<size_t>> batches;
  std::vector<size_t> awaited(kernels.size());  // How many of the batches it depends on.
  double total = 0;
  bool is_read = false;
  for (size_t index = 0; index < kernels.size(); ++index) {
    for (const size_t earlier : predecessors[index])
      awaited[index] = std::max(awaited[index], awaited[earlier]);
    const bool depends = awaited[index] == batches.size();
    is_read |= depends;
    const double bytes = kernels[index].task.bytes;
    if (kernels[index].combines_as != kind || bytes > most) continue;
    if ((gathers ? depends : is_read) || total + bytes > most) {
      batches.emplace_back();
      total = 0;
      is_read = false;
    }
    total += bytes;
    batches.back().push_back(index);
    awaited[index] = batches.size();
  }
  std::vector<size_t> leaders(kernels.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  for (const std::vector<size_t>& batch : batches) {
    for (const size_t member : batch) leaders[member] = gathers ? batch.front() : batch.back();
  }
  return leaders;
}

// Each joins its leader, and what computes its operands moves ahead of that.
void join_leaders(std::vector<Kernel>& kernels, Predecessors predecessors,
                  const std::vector<size_t>& leaders) {
  for (size_t index = 0; index < kernels.size(); ++index) {
    if (leaders[index] == index) continue;
    kernels[leaders[index]].absorb(kernels[index]);
    for (const size_t earlier : predecessors[index])
      predecessors[leaders[index]].push_back(earlier);
  }
  std::vector<Kernel> sorted;
  std::vector<bool> is_placed(kernels.size());
  std::vector<size_t> pending;
  for (size_t index = kernels.size(); index-- > 0;) {
    if (leaders[index] == index) pending.push_back(index);
  }
  while (!pending.empty()) {
    const size_t index = pending.back();
    if (!predecessors[index].empty()) {
      pending.push_back(leaders[predecessors[index].back()]);
      predecessors[index].pop_back();
      continue;
    }
    pending.pop_back();
    if (!is_placed[index]) sorted.push_back(std::move(kernels[index]));
    is_placed[index] = true;
  }
  kernels = std::move(sorted);
}

}  // namespace

void combine_collectives(std::vector<Kernel>& kernels, size_t values) {
  std::vector<CollectiveKind> kinds;
  for (const Kernel& kernel : kernels) {
    if (kernel.combines_as && std::ranges::count(kinds, *kernel.combines_as) == 0)
      kinds.push_back(*kernel.combines_as);
  }
  for (const CollectiveKind& kind : kinds) {
    Predecessors predecessors = predecessors_in(kernels, values);
    const std::vector<size_t> leaders = leaders_for(kind, kernels, predecessors);
    join_leaders(kernels, std::move(predecessors), leaders);
  }
}

}  // namespace weft::plan
