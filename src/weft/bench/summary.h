#pragma once

#include "weft/bench/launch.h"

namespace weft::bench {

// The columns of run_summary that a run's steps give. The first ten steps are left out of the
// timings, or in a run of no more than ten the first alone, and so are profiled ones.
Json training_figures(const History& history);

// A row of run_summary, without the columns that are unknown.
Json summary_row(const Launch& launch, const Outcome& outcome, const std::string& experiment);

// Random, in hexadecimal.
std::string random_digits(size_t count);

}  // namespace weft::bench
