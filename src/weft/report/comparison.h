#pragma once

#include <string>

namespace weft::report {

struct Comparison {
  bool agrees;
  std::string text;
};

// Finds the first step at which a loss, a norm, the learning rate or a count of tokens differs by
// more than `tolerance`, relative to the larger. Throws if the runs have no step in common.
Comparison compare_runs(const std::string& first, const std::string& second, double tolerance);

}  // namespace weft::report
