#pragma once

#include "weft/graph/program.h"
#include "weft/plan/operation_work.h"

namespace weft::plan {

// Groups a lowered program's nodes into the tasks that its back end would make of them. A value
// that stays within a task takes neither memory nor bandwidth.
Workload fuse(const Program& program, const Manner& manner);

}  // namespace weft::plan
