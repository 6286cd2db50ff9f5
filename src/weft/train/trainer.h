#pragma once

#include "weft/metrics/reporter.h"
#include "weft/train/end_of_data.h"
#include "weft/train/profiler.h"
#include "weft/train/run_state.h"
#include "weft/train/stopping.h"

namespace weft {

struct EvaluationOptions {
  int64_t interval = 1;
  int64_t start_step = 0;
  int64_t batches = std::numeric_limits<int64_t>::max();
  bool follows_last_step = true;  // Even if that is not on the interval.
  double target_loss = 0;         // If positive, the run ends once it is reached.
  // For messages.
  std::string cited_data;
  std::string cited_length;
};

struct LoopOptions {
  int64_t step_limit = 0;
  // A microbatch's rows, by the first step that has so many.
  std::map<int64_t, int64_t> rows;
  bool pads_after_data = false;
  // Off for a source that samples from the model, which would otherwise be one step off-policy.
  bool prefetches = true;
  bool saves_at_end = true;
  bool aborts_on_nan = true;
  bool aborts_on_infinity = true;
  int64_t goodput_period = 1;
  EndOfDataOptions end_of_data;
  EvaluationOptions evaluation;
};

// What the loop drives. Each can be replaced.
struct TrainingParts {
  Learner& learner;
  BatchSource& data;
  BatchSource* evaluation_data;  // Null if the run never evaluates.
  RunState& state;
  Reporter& reporter;
  Profiler& profiler;
  Stopping& stopping;
  const HardwarePeaks& peaks;
};

// Trains until the last step, the end of the data, the target loss or a signal.
// Returns that signal's number, or 0.
int run_training_loop(const LoopOptions& options, const TrainingParts& parts);

}  // namespace weft
