#pragma once

#include <optional>

#include "weft/plan/hlo/library_calls.h"
#include "weft/plan/hlo/module.h"

namespace weft::plan::hlo {

struct Placement {
  std::string platform;
  int64_t slices = 1;
  bool is_measured_cpu = false;
};

// The module's work in its scheduled order. Its collectives still need place_collectives().
Workload workload_of(const Module& module, const Placement& placement, Assumptions& assumptions);

// By XLA's annotation, by the usual count that Weft puts in a loop's name, or by a counter that
// goes from one constant to another.
std::optional<double> trip_count(const Instruction& loop);

}  // namespace weft::plan::hlo
