#pragma once

#include <functional>

#include "weft/base/stopwatch.h"
#include "weft/graph/tensor.h"

namespace weft {

// What a run's speed is measured against. A figure that is unknown is 0.
struct HardwarePeaks {
  // A device's peaks.
  double teraflops = 0;
  double bytes_per_second = 0;
  // In the matmuls of the operation that gives this result.
  std::function<double(const Tensor&)> flops_of;
  Stopwatch since_launch;
};

}  // namespace weft
