#pragma once

#include <memory>
#include <string>
#include <vector>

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

// The run_name on the last line of a metrics_file; empty if it has none. Throws if the file holds
// anything but metrics.
std::string run_of_metrics_file(const std::string& path);

// The first of PATH.1, PATH.2 and so on that does not exist.
std::string free_name_beside(const std::string& path);

// Keeps a copy of a file that is about to be replaced, and says where.
void set_aside(const std::string& path);

}  // namespace weft
