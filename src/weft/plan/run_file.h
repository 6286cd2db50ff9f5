#pragma once

#include "weft/plan/workload.h"

// The train step's work as a file, which `weft compile` leaves in its dump.
namespace weft::plan {

inline constexpr const char* kRunFile = "jit_train_step.workload.json";

void write_run(const Run& run, const std::string& directory);
// `directory` is a dump, or the run's folder that holds one.
Run read_run(const std::string& directory);

}  // namespace weft::plan
