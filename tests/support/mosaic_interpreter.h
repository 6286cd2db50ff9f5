#pragma once

#include <vector>

#include "support/bench.h"
#include "weft/graph/node.h"

namespace weft::testing {

struct KernelRun {
  std::vector<Values> results;
  int64_t products = 0;
};

// Runs the text of a TPU kernel as Pallas documents it: block by block over its grid, with a block
// of output written back when its index changes. What a kernel has not written is NaN.
KernelRun interpret_mosaic(const op::Kernel& kernel, const std::vector<Shape>& shapes,
                           const std::vector<Values>& operands);

}  // namespace weft::testing
