#pragma once

#include "weft/bench/store.h"

namespace weft::bench {

struct SweepOptions {
  // The newest sweep is continued: if it is unfinished and has the same cases, always, or never.
  enum class Resuming { kIfUnfinished, kAlways, kNever };

  std::string output;
  std::string database;
  Resuming resuming = Resuming::kIfUnfinished;
};

// What each case would run.
std::string describe_sweep(const Recipe& recipe, const SweepOptions& options);

// Runs the cases that the sweep lacks, and gives every case's result. After a StopSignal, those
// that did not finish are left out.
std::vector<Result> run_sweep(const Recipe& recipe, const SweepOptions& options);

}  // namespace weft::bench
