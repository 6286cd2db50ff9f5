#include "weft/plan/gpu_schedule.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "weft/plan/operation_work.h"

namespace weft::plan {
namespace {

// XLA's multi-output fusion: loops of one size that read the same value become one kernel, which
// reads it once.
class SiblingMerger {
 public:
  SiblingMerger(std::vector<Kernel>& kernels, size_t values)
      : kernels_(kernels), writer_(values, -1), last_reader_(values, -1) {}

  void run() {
    std::vector<bool> is_gone(kernels_.size());
    for (int later = 0; later < std::ssize(kernels_); ++later) {
      int place = later;
      while (const std::optional<int> earlier = sibling_of(place)) {
        const bool sinks = can_sink(*earlier, place);
        kernels_[*earlier].absorb(kernels_[place]);
        if (sinks) {
          kernels_[*earlier].turn = kernels_[place].turn;
          kernels_[place] = std::exchange(kernels_[*earlier], {});
          is_gone[*earlier] = true;
        } else {
          kernels_[place] = {};
          is_gone[std::exchange(place, *earlier)] = true;
        }
      }
      for (const auto& [value, bytes] : kernels_[place].recipe.reads)
        last_reader_[value] = std::max(last_reader_[value], place);
      for (const int value : kernels_[place].task.writes) writer_[value] = place;
    }
    std::vector<Kernel> kept;
    for (size_t i = 0; i < kernels_.size(); ++i) {
      if (!is_gone[i]) kept.push_back(std::move(kernels_[i]));
    }
    kernels_ = std::move(kept);
  }

 private:
  // Rather than as a broadcast.
  static bool is_read_whole(const Kernel& kernel, double bytes) {
    return bytes >= static_cast<double>(kernel.elements);
  }

  static int64_t whole_reads(const Kernel& kernel) {
    return std::ranges::count_if(
        kernel.recipe.reads, [&](const auto& read) { return is_read_whole(kernel, read.second); });
  }

  std::optional<int> sibling_of(int later) const {
    const Kernel& kernel = kernels_[later];
    if (kernel.elements == 0) return std::nullopt;
    for (const auto& [value, bytes] : kernel.recipe.reads) {
      if (!is_read_whole(kernel, bytes)) continue;
      for (const int earlier : {last_reader_[value], writer_[value]}) {
        if (earlier >= 0 && earlier < later && can_share_a_loop(earlier, later) &&
            (can_sink(earlier, later) || can_rise(later, earlier)))
          return earlier;
      }
    }
    return std::nullopt;
  }

  // A reduction's result is not there until the loop ends. A norm is the exception: one kernel
  // keeps each row while it sums it.
  bool can_share_a_loop(int earlier, int later) const {
    const Kernel& first = kernels_[earlier];
    const Kernel& second = kernels_[later];
    if (first.elements != second.elements) return false;
    if (first.sums_rows && whole_reads(first) == 1 && whole_reads(second) == 1) return true;
    return std::ranges::none_of(second.recipe.reads, [&](const auto& read) {
      return writer_[read.first] == earlier && !is_read_whole(second, read.second);
    });
  }

  // A barrier writes its operands, so nothing passes one.
  bool can_sink(int earlier, int later) const {
    const Kernel& kernel = kernels_[earlier];
    for (int between = earlier + 1; between < later; ++between) {
      const Kernel& other = kernels_[between];
      if (std::ranges::any_of(kernel.task.writes,
                              [&](int value) { return other.recipe.reads.contains(value); }) ||
          std::ranges::any_of(other.task.writes,
                              [&](int value) { return kernel.recipe.reads.contains(value); }))
        return false;
    }
    return true;
  }

  bool can_rise(int later, int earlier) const {
    return std::ranges::all_of(kernels_[later].recipe.reads,
                               [&](const auto& read) { return writer_[read.first] <= earlier; });
  }

  std::vector<Kernel>& kernels_;
  std::vector<int> writer_;  // By value, among the kernels so far.
  std::vector<int> last_reader_;
};

void merge_siblings(std::vector<Kernel>& kernels, const std::vector<Value>& values) {
  SiblingMerger(kernels, values.size()).run();
  // What only its own kernel reads is not written after all.
  std::vector<bool> is_read(values.size());
  for (const Kernel& kernel : kernels) {
    for (const auto& [value, bytes] : kernel.recipe.reads) is_read[value] = true;
  }
  for (Kernel& kernel : kernels) {
    if (kernel.elements == 0) continue;
    std::erase_if(kernel.task.writes, [&](int value) {
      if (is_read[value] || values[value].bytes == 0) return false;
      kernel.task.bytes -= static_cast<double>(values[value].bytes);
      return true;
    });
  }
}

// Each matmul, and each kernel that waits, goes to just before its first reader. Those that move
// far are the weights' gradients, whose operands then live that much longer.
void put_off_until_read(std::vector<Kernel>& kernels, size_t values) {
  size_t fence = kernels.size();
  std::vector<size_t> next_read(values, fence);
  std::vector<size_t> next_write(values, fence);  // By a barrier.
  std::vector<size_t> places(kernels.size());
  for (size_t index = kernels.size(); index-- > 0;) {
    const Kernel& kernel = kernels[index];
    size_t& place = places[index] = index;
    if (kernel.waits || kernel.task.activity == Activity::kMatrix) {
      place = fence;
      for (const int value : kernel.task.writes) place = std::min(place, next_read[value]);
      for (const auto& [value, bytes] : kernel.recipe.reads)
        place = std::min(place, next_write[value]);
    }
    if (kernel.is_fence) fence = index;
    for (const auto& [value, bytes] : kernel.recipe.reads)
      next_read[value] = std::min(next_read[value], place);
    for (const int value : kernel.task.writes) next_write[value] = place;
  }
  std::vector<size_t> order(kernels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return places[index]; });
  std::vector<Kernel> sorted;
  sorted.reserve(order.size());
  for (const size_t index : order) sorted.push_back(std::move(kernels[index]));
  kernels = std::move(sorted);
}

// Each that does not wait goes back to its turn, or as soon after as its operands are there.
void restore_turns(std::vector<Kernel>& kernels, size_t values) {
  std::vector<int64_t> ready(values);
  int64_t latest = 0;
  for (Kernel& kernel : kernels) {
    latest = std::max(latest, kernel.turn);
    if (kernel.waits) kernel.turn = latest;
    for (const auto& [value, bytes] : kernel.recipe.reads)
      kernel.turn = std::max(kernel.turn, ready[value]);
    for (const int value : kernel.task.writes) ready[value] = kernel.turn;
  }
  std::ranges::stable_sort(kernels, {}, &Kernel::turn);
}

using Layer = std::span<Kernel>;

bool is_prefetch(const Kernel& kernel) {
  return kernel.task.activity == Activity::kAllGather && !kernel.combines_as;
}

void run_after(Kernel& earlier, Kernel& later, std::vector<Value>& values) {
  earlier.task.writes.push_back(static_cast<int>(values.size()));
  later.recipe.reads[static_cast<int>(values.size())] = 0;
  values.emplace_back();
}

void place_in_layer(Layer layer, std::vector<Value>& values) {
  const auto first = std::ranges::find_if(layer, is_prefetch);
  if (first == layer.end()) return;
  const auto is_layers_own = [group = first->task.group](const Kernel& kernel) {
    return is_transfer(kernel.task.activity) && kernel.task.activity < Activity::kToHost &&
           kernel.task.group != group && !is_prefetch(kernel);
  };
  auto best = layer.end();
  auto start = layer.end();
  double most = 0;
  double flops = 0;
  for (auto kernel = layer.begin(); kernel != layer.end(); ++kernel) {
    if (is_layers_own(*kernel)) {
      start = kernel;
      flops = 0;
    }
    flops += flops_of(kernel->task);
    if (start != layer.end() && flops > most) {
      best = start;
      most = flops;
    }
  }
  if (best == layer.end()) return;
  // Nothing in the layer reads them, so they can move later.
  const auto gap = std::stable_partition(layer.begin(), best + 1, std::not_fn(is_prefetch));
  const auto end = std::find_if(gap, layer.end(), is_layers_own);
  for (auto kernel = gap; kernel != end; ++kernel) {
    if (!is_prefetch(*kernel)) continue;
    run_after(*(gap - 1), *kernel, values);
    if (end != layer.end()) run_after(*kernel, *end, values);
  }
}

// A GPU runs one collective at a time. Where a layer has collectives of its own over other devices,
// XLA starts the all-gathers of the next layer's weights in the longest gap between those, and the
// one that ends the gap waits for them. New values of no size hold them there.
void place_prefetches(std::vector<Kernel>& kernels, std::vector<Value>& values) {
  for (auto start = kernels.begin(); start != kernels.end();) {
    const auto end = std::find_if(start + 1, kernels.end(), [](const Kernel& kernel) {
      return kernel.task.name == op::Barrier::kName;
    });
    place_in_layer({start, end}, values);
    start = end;
  }
}

}  // namespace

void schedule_for_gpu(std::vector<Kernel>& kernels, std::vector<Value>& values) {
  combine_collectives(kernels, values.size());
  for (int64_t turn = 0; turn < std::ssize(kernels); ++turn) kernels[turn].turn = turn;
  // No matmul then stands between siblings without need.
  put_off_until_read(kernels, values.size());
  merge_siblings(kernels, values);
  restore_turns(kernels, values.size());
  place_prefetches(kernels, values);
}

}  // namespace weft::plan
