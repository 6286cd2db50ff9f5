#pragma once

#include <vector>

#include "weft/backend/cpu/lower.h"

namespace weft::cpu {

// Turns each collective into a start and, just before its result is needed, a wait. The kernels
// between them run while the data travels.
std::vector<Step> overlap_communication(std::vector<Step> steps);

}  // namespace weft::cpu
