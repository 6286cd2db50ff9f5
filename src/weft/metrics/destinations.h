#pragma once

#include <string>

#include "weft/config/config.h"

namespace weft {

// Where a run's record goes.
struct Destinations {
  // The run's own places; or for a trial that saves nothing, under the name of a run that has
  // saved, new ones. Throws if metrics_file names a file that holds anything but metrics.
  static Destinations of(const Config& config);

  std::string metrics_file;
  std::string metrics_folder;
  std::string events_folder;
  std::string config_file;
};

// The run_name on the last line of a metrics_file; empty if it has none. Throws if the file holds
// anything but metrics.
std::string run_of_metrics_file(const std::string& path);

// The first of PATH.1, PATH.2 and so on that does not exist.
std::string free_name_beside(const std::string& path);

// Keeps a copy of a file that is about to be replaced, and says where.
void set_aside(const std::string& path);

}  // namespace weft
