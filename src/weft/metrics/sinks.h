#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/metrics/destinations.h"

namespace weft {

// A place that gets the metrics as lines of JSON.
class MetricsSink {
 public:
  virtual ~MetricsSink() = default;

  // A bucket that fails here gives only a warning, and its lines are kept for the next try.
  virtual void add(int64_t step, const std::string& line) = 0;
  // Writes what is held back. Throws if it cannot.
  virtual void flush() {}
};

// An empty path means no such sink.
struct SinkOptions {
  std::string file;
  std::string last_writer;           // The run that wrote the file's last line.
  bool continues_other_run = false;  // It goes on from one under a new name, and keeps its lines.
  std::string folder;                // For MaxText's files, one for each period of steps.
  int64_t period = 0;
};

// Throws if one cannot be written. A resumed run's lines from `first_step` on are about to be
// redone, and are dropped. An earlier run's are set aside.
std::vector<std::unique_ptr<MetricsSink>> open_sinks(const SinkOptions& options,
                                                     const std::string& run_name,
                                                     int64_t first_step);

}  // namespace weft
