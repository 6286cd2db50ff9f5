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

}  // namespace weft::report
