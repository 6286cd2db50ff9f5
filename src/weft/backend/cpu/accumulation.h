#pragma once

#include "weft/graph/function.h"

namespace weft::cpu {

// Where a loop's stack is only added to an input, the loop adds each part as it makes it. Gradients
// then accumulate in place, and one pass's never exist whole.
Function with_sums_in_loops(const Function& function);

}  // namespace weft::cpu
