#pragma once

#include "weft/job/job_spec.h"

namespace weft::tune {

// Scores the base model and the run's own on the validation data, as `weft eval` does, and has both
// answer a few prompts. `sources` are the run's. Every process calls it.
Json summarize(const JobSpec& trained, const ConfigSources& sources, Processes& processes);

}  // namespace weft::tune
