#pragma once

#include <optional>
#include <string>

#include "weft/metrics/event_writer.h"
#include "weft/metrics/goodput.h"
#include "weft/metrics/metrics.h"
#include "weft/metrics/sinks.h"

namespace weft {

// Writes MaxText's log lines, files of metrics and events, and on a terminal keeps a progress bar.
class Reporter {
 public:
  // Lines of the metrics file from `first_step` on are about to be redone, and are dropped.
  // Of a job's processes, only one writes the file.
  Reporter(const Config& config, int64_t first_step, bool writes_file);
  Reporter(const Reporter&) = delete;
  ~Reporter();

  void report_step(int64_t step, const StepMetrics& metrics, const StepCost& cost);
  void report_eval(int64_t step, const EvalMetrics& metrics);
  // Facts about the run, beside its keys.
  void report_texts(const std::map<std::string, std::string>& texts);
  // Adds this process's time to that of the run's earlier ones, and returns the sum.
  Goodput report_goodput(int64_t steps_done, const Goodput& own);
  // Throws if what was held back cannot be written.
  void finish();

 private:
  void open_events(const Config& config, const std::string& folder);
  void record(int64_t step, Json values);
  void show_progress(int64_t step, double loss, const StepCost& cost);

  std::string run_name_;
  int64_t first_step_;
  int64_t steps_;
  int64_t rampup_end_step_;
  bool has_preferences_;
  std::vector<std::unique_ptr<MetricsSink>> sinks_;
  std::optional<EventWriter> events_;
  Goodput earlier_;
  std::optional<double> typical_seconds_;
};

}  // namespace weft
