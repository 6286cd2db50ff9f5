#pragma once

#include "weft/base/function_ref.h"
#include "weft/base/text.h"
#include "weft/plan/fit.h"
#include "weft/plan/simulation.h"

// Step times that were measured, with the keys that were run.
namespace weft::plan {

inline constexpr size_t kMaxMeasuredRuns = 1000;

struct Measurement {
  std::string name;
  std::string source;  // A run's folder, or a table's file and line.
  double seconds;
  Strings arguments;
  std::string id;  // The same whenever the run is read again.
};

// The columns name, step_seconds and args, between tabs, commas or semicolons.
std::vector<Measurement> read_run_table(const std::string& path);

// `described` is --hardware's.
Setup setup_of(const Measurement& row, const std::optional<Hardware>& described);

void log_skipped(const Measurement& run, const std::string& reason);

// Builds each run's program, on all cores. One that Weft refuses is logged, and left out.
std::vector<MeasuredRun> trace_each(const std::vector<Measurement>& measurements,
                                    FunctionRef<MeasuredRun(const Measurement&)> trace);

}  // namespace weft::plan
