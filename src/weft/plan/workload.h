#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/graph/device_group.h"
#include "weft/shard/layer_schedule.h"

// One device's program as the work that it is: fused tasks, and the values that they store. It has
// no speeds, so any chip of its platform can price it.
namespace weft::plan {

enum class Activity {
  kMatrix,
  kAttention,
  kVector,
  kLoop,
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kPermute,
  kToHost,
  kFromHost,
};

constexpr bool is_transfer(Activity activity) { return activity > Activity::kLoop; }

enum class Arithmetic { kBFloat16, kFloat32, kExact, kInt8, kFloat8 };

// `count` matmuls of [rows, depth] by [depth, columns].
struct Matmul {
  double count = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Arithmetic arithmetic = Arithmetic::kBFloat16;
  bool is_grouped = false;  // One call of a kernel whose groups' rows are known only at run time.
};

enum class Use { kWeights, kOptimizer, kGradients, kActivations, kCommunication, kWorking, kHost };

struct Value {
  int64_t bytes = 0;  // 0 if it lies within another, as a loop's slice does.
  Use use = Use::kWorking;
  bool lasts = false;  // Until the end of its body.
};

struct Task {
  Activity activity = Activity::kVector;
  // A transfer's is also the heading under which its time is reported.
  std::string name;
  std::vector<int> reads;
  std::vector<int> writes;
  int overwrites = 0;  // So many of the first writes may each replace a read that ends here.
  int64_t scratch_bytes = 0;

  // Through the memory; or for a transfer, the whole that is gathered, summed or sent.
  double bytes = 0;
  double vector_operations = 0;
  double indexed_rows = 0;  // Gathered or scattered, each from an address of its own.
  // From a dump of XLA's code for a CPU only, and so not saved.
  double strided_reads = 0;  // Of one element each.
  double aliased_reads = 0;  // Those of them that collide in the caches.
  double fresh_bytes = 0;    // Of pages that the system has yet to map.
  double threads = 0;        // 0 for all cores.
  std::vector<Matmul> products;
  DeviceGroup group;
  // In a loop, the compiler runs it beside the iteration before or after its own.
  bool is_pipelined = false;

  int body = 0;  // A loop's, which comes after the body that holds it.
  int64_t steps = 0;
  int64_t idle_steps = 0;  // A pipeline's bubble.

  // What in it has no known price, so that it takes at least as long. Only in a dump. Not saved.
  std::string unpriced;
};

// A task comes after those whose values it reads.
struct Body {
  std::vector<Value> values;
  std::vector<Task> tasks;
};

// The first body is the program.
using Workload = std::vector<Body>;

// Where a run was read from XLA's optimized HLO.
struct DumpSource {
  std::string path;
  std::vector<std::string> assumptions;  // A sentence for each thing that the HLO leaves open.
  // By the compiler's buffer assignment. 0 if the dump has none.
  int64_t device_bytes = 0;
};

// A training step, with what is needed to place it on a machine and to report on it.
struct Run {
  std::string name;
  std::string output_directory;  // Above the run's own folder.
  std::string model;
  std::string topology;  // Empty for the machine at hand.
  std::string platform;
  int64_t slices = 1;
  std::vector<int64_t> slice_mesh;
  int64_t sharers = 1;  // The devices that divide one CPU.
  std::string mesh;
  std::string remat_policy;
  int64_t memory_limit = 0;
  int64_t parameters = 0;
  double tokens = 0;  // In a step.
  double flops = 0;   // Useful ones in a step, on one device.
  Workload workload;
  std::vector<std::string> traits;     // Those of accuracy.h.
  std::vector<std::string> fallbacks;  // To a slow form of attention, for the log. Not saved.
  // With this, a figure above that is 0 or empty is one that the dump does not give. Not saved.
  std::optional<DumpSource> dump;
  LayerSchedule layers = LayerSchedule::kLoop;  // That trace_run chose. Not saved.

  int64_t slice_devices() const {
    int64_t devices = 1;
    for (const int64_t size : slice_mesh) devices *= size;
    return devices;
  }
  int64_t devices() const { return slices * slice_devices(); }
};

template <typename Predicate>
bool any_task(const Workload& workload, const Predicate& holds) {
  return std::ranges::any_of(
      workload, [&](const Body& body) { return std::ranges::any_of(body.tasks, holds); });
}

}  // namespace weft::plan
