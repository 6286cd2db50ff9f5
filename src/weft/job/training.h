#pragma once

#include "weft/job/job_spec.h"

namespace weft {

// Starts or resumes the run, and trains it. Returns the signal that stopped it, or 0.
int train(const JobSpec& spec, Runtime& runtime, const HardwarePeaks& peaks = {});

}  // namespace weft
