#pragma once

#include "weft/plan/kernels.h"

namespace weft::plan {

// Merges and reorders a body's kernels, which are in the program's order, as XLA does for a GPU.
void schedule_for_gpu(std::vector<Kernel>& kernels, std::vector<Value>& values);

// XLA's combiners: on GPUs, all-gathers or all-reduces over one group that do not depend on one
// another travel as one, so no result is there before all are. The kernels are in an order that can
// run, and stay in one.
void combine_collectives(std::vector<Kernel>& kernels, size_t values);

}  // namespace weft::plan
