#pragma once

#include <string>
#include <vector>

#include "weft/metrics/history.h"

namespace weft::report {

struct NamedRun {
  std::string name;
  History history;
};

// Each is named by its run_name, or by its path where those are alike.
std::vector<NamedRun> read_runs(const Strings& paths, const Strings& prefixes);

// A row for each key that the runs set differently: its name, and then its values.
std::vector<Strings> differing_keys(const std::vector<NamedRun>& runs);

// The page of `weft report`.
std::string runs_page(const Strings& paths);

struct Comparison {
  bool agrees;
  std::string text;
};

// Finds the first step at which a loss, a norm, the learning rate or a count of tokens differs by
// more than `tolerance`, relative to the larger. Throws if the runs have no step in common.
Comparison compare_runs(const std::string& first, const std::string& second, double tolerance);

}  // namespace weft::report
