#pragma once

#include "weft/plan/hardware.h"
#include "weft/plan/workload.h"

namespace weft::plan {

// One device's matrix unit, vector unit and memory.
class Processor {
 public:
  Processor(const Hardware& hardware, const Run& run);

  double seconds_of(const Task& task) const;
  // How long the memory is busy with what a transfer sends and receives.
  double memory_seconds_of(const Task& transfer) const;

 private:
  double seconds_of(const Matmul& product, bool is_attention) const;
  // A device's operations a second, given the chip's peak.
  double rate_of(double teraops) const;
  void add_cpu_costs(const Task& task, double& arithmetic, double& memory) const;
  double seconds_to_move(double bytes) const;

  const Hardware& chip_;
  double sharers_;
};

}  // namespace weft::plan
