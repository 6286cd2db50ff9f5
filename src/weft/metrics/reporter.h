#pragma once

#include <optional>
#include <string>

#include "weft/metrics/event_writer.h"
#include "weft/metrics/goodput.h"
#include "weft/metrics/metrics.h"
#include "weft/metrics/sinks.h"

namespace weft {

struct ReporterOptions {
  std::string run_name;
  int64_t steps = 0;
  bool steps_are_estimated = false;
  int64_t rampup_end_step = 0;
  bool may_resume = false;  // Without checkpoints, running it again is a new run.
  SinkOptions sinks;
  std::string config_path;  // Empty unless the keys are saved, as this text.
  std::string config_text;
  std::string events_folder;                 // Empty for no TensorBoard events.
  std::map<std::string, std::string> texts;  // For those, such as the keys.
};

// Writes MaxText's log lines, files of metrics and events, and on a terminal keeps a progress bar.
class Reporter {
 public:
  // Lines of the metrics file from `first_step` on are about to be redone, and are dropped.
  Reporter(ReporterOptions options, std::vector<OwnMetric> own_metrics, int64_t first_step);
  Reporter(const Reporter&) = delete;
  ~Reporter();

  void report_step(int64_t step, const Metrics& metrics, const StepCost& cost);
  void report_eval(int64_t step, const Metrics& sums);
  // Facts about the run, beside its keys.
  void report_texts(const std::map<std::string, std::string>& texts);
  // Adds this process's time to that of the run's earlier ones, and returns the sum.
  Goodput report_goodput(int64_t steps_done, const Goodput& own);
  // Throws if what was held back cannot be written.
  void finish();

 private:
  void record(int64_t step, Json values);
  void show_progress(int64_t step, double loss, const StepCost& cost);

  ReporterOptions options_;
  std::vector<OwnMetric> own_metrics_;
  int64_t first_step_;
  std::vector<std::unique_ptr<MetricsSink>> sinks_;
  std::optional<EventWriter> events_;
  Goodput earlier_;
  std::optional<double> typical_seconds_;
};

}  // namespace weft
