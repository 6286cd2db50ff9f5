#pragma once

#include "weft/plan/hardware.h"
#include "weft/plan/workload.h"

namespace weft::plan {

// One device's step in the Trace Event format, which Perfetto opens, with a track for each channel.
// Where all of the loops' iterations would be too many events, only their first ones are drawn.
std::string trace_of(const Run& run, const Hardware& hardware);

}  // namespace weft::plan
