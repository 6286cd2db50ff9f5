#pragma once

#include "weft/config/load.h"
#include "weft/graph/program.h"
#include "weft/plan/accuracy.h"
#include "weft/plan/memory.h"
#include "weft/plan/timeline.h"

namespace weft::plan {

// A run's settings, and the hardware that they or `hardware_file` name.
struct Setup {
  Setup(ConfigSources given, const std::string& hardware_file);
  Setup(ConfigSources given, Hardware chip);

  // Throws if a job could not run it.
  Config config() const;

  ConfigSources sources;
  Hardware hardware;
};

// A compiled step as a Run. `devices` is nothing for the CPU back end.
Run run_of(const Config& config, const Program& step, const std::string& remat_policy,
           const std::optional<xla::DeviceTraits>& devices);

// Builds the train step as a job on that hardware would, in the first form that fits. With
// `explains`, it logs what that job would of its layers.
Run trace_run(Config config, const Hardware& hardware, bool explains = false);

struct Estimate {
  Estimate() = default;
  Estimate(const Run& run, const Hardware& hardware);

  bool fits() const { return fullness() <= 1; }
  // Of the device's memory or the host's, whichever is fuller.
  double fullness() const;
  double seconds_of(const std::string& part) const {
    return parts.contains(part) ? parts.at(part) : 0;
  }

  double seconds;
  Interval interval;
  double tokens_per_second;
  double mfu;
  Breakdown parts;
  Memory memory;
  int64_t capacity;
  int64_t host_capacity;
};

}  // namespace weft::plan
