#pragma once

#include <functional>

#include "weft/backend/lowering.h"
#include "weft/graph/node.h"
#include "weft/plan/workload.h"

namespace weft::plan {

// Vector operations for each element, for Weft's graphs and XLA's dumps alike.
inline constexpr double kTranscendental = 8;
inline constexpr double kRandom = 60;  // Threefry's 20 rounds give two words.
inline constexpr double kSoftmax = 4 + kTranscendental;
inline constexpr double kSort = 100;

// How a back end runs a program, as far as its cost goes.
struct Manner {
  bool is_xla = false;
  bool fuses_matmuls = false;  // With the elementwise work before and after them.
  bool is_gpu = false;
  bool hides_latency = false;  // A GPU's compiler reorders the work around collectives.
  bool is_exact = false;       // It does not round float32 operands.
  bool pipelines_offloading = false;
  xla::AttentionMethod attention;
  int64_t row_length = 1;  // Before any mesh splits it.
  // The busiest device's attention over the mean, where rows are split without balancing.
  double attention_imbalance = 1;
  int64_t pipeline_items = 0;  // The ticks in which a stage has real work.
  std::function<std::string(const DeviceGroup&)> name_of_group;
};

// A node's own arithmetic or communication, and its name. `bytes` is what it moves beyond reading
// each operand and writing each result once.
Task work_of(const Node& node, const Manner& manner);
// A collective, or a copy to or from the host, under its usual name.
Task transfer_task(Activity activity, double bytes, const DeviceGroup& group = {});

// In its matmuls, with no padding.
double flops_of(const Task& task);

}  // namespace weft::plan
