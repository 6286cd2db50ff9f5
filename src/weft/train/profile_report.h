#pragma once

#include <string>

#include "weft/backend/profile.h"
#include "weft/train/hardware_peaks.h"

namespace weft {

// The operations that took the most time in so many steps, each against its roofline: the longer
// of its matmuls at the peak and its bytes at the memory's bandwidth.
std::string operation_table(const Profile& profile, int64_t steps, const HardwarePeaks& peaks,
                            size_t rows);

// The calls, in the JSON that Perfetto opens.
std::string perfetto_trace(const Profile& profile);

}  // namespace weft
