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

// Those that metrics_file and gcs_metrics ask for. Throws if one cannot be written. A resumed run's
// lines from `first_step` on are about to be redone, and are dropped. An earlier run's are set
// aside.
std::vector<std::unique_ptr<MetricsSink>> open_sinks(const Config& config,
                                                     const Destinations& destinations,
                                                     int64_t first_step);

// Writes the keys that are set, but for secrets.
void save_config(const Config& config, const std::string& path);

}  // namespace weft
