#pragma once

#include "weft/bench/store.h"

namespace weft::bench {

// Results that can be compared: those of one case, with the same settings and hardware.
std::string series_key(const Result& result);

// For each result, oldest first: how much longer its step is than usual, as a share, if that is
// beyond its series' noise, and otherwise 0. It takes three earlier successes to know the usual.
std::vector<double> regressions(const std::vector<Result>& results);

}  // namespace weft::bench
