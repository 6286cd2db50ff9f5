#pragma once

#include "weft/metrics/history.h"
#include "weft/train/profiler.h"

// Which of a run's steps show the time of its program alone.
namespace weft::plan {

// By the keys that a process recorded at its start.
ProfiledSteps profiled_in(const History& start, int64_t first_step);

// The prefixes of the tags that SteadySteps reads.
Strings steady_step_tags();

class SteadySteps {
 public:
  // What one process of the run reported, from its start or its resumption.
  void add(const History& start);

  int64_t count() const { return std::ssize(seconds_); }
  // Throws, with the reason, if the steps are too few, too unsteady or bound by their input.
  double median() const;

 private:
  std::vector<double> seconds_;
  int64_t reported_ = 0;
  double waited_for_data_ = 0;
  double spent_in_steps_ = 0;
};

}  // namespace weft::plan
