#pragma once

#include "weft/job/job_spec.h"
#include "weft/metrics/observer.h"
#include "weft/tune/finetune.h"
#include "weft/tune/recipe.h"

// What `weft finetune` prints. It fits a terminal of 80 columns.
namespace weft::tune {

// A run that is resumed has no `data`.
void announce(const Request& request, const JobSpec& spec, const std::optional<DataFacts>& data,
              const Strings& keys);

// While it lives, it logs a line for each evaluation, and some for the steps between.
class ProgressLog {
 public:
  explicit ProgressLog(const Config& config);
  ProgressLog(const ProgressLog&) = delete;

 private:
  void note(int64_t step, const Json& record);

  int64_t steps_;
  int64_t period_;  // Of the lines of a run that never evaluates.
  double losses_ = 0;
  int64_t counted_ = 0;
  Stopwatch since_line_;
  MetricsObserver observer_;
};

// Takes what summarize() gives.
void conclude(const Request& request, const Json& summary, double seconds);

}  // namespace weft::tune
