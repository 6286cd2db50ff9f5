#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <string>

#include "weft/config/config.h"

namespace weft {

class ConfigFiles;
std::shared_ptr<ConfigFiles> unread_config_files();

struct ConfigSources {
  Strings arguments;    // An optional file, then key=value.
  Strings environment;  // NAME=value; only M_* and JOBSET_NAME are read.
  // What a checkpoint says of its model, as JSON by key, and that checkpoint's path.
  std::map<std::string, std::string> inherited;
  std::string inherited_from;
  // Likewise all the keys of a run that is resumed, and those that suit the data's size.
  std::map<std::string, std::string> resumed;
  std::map<std::string, std::string> fitted;
  int64_t processes = 1;
  std::time_t now = std::time(nullptr);  // For the default run_name.
  std::string name_suffix;               // Tells apart the runs that start in one second.
  // Those of all processes, if the job runs on accelerators, and the slices that they form.
  int64_t accelerators = 0;
  int64_t slices = 1;
  // The job computes nothing, so a pod's mesh and batch are left out and need not fit this machine.
  bool is_without_devices = false;
  // A kind of chip that the user described. compile_topology may then be its name and a count.
  std::string own_chip;
  // The files that have been read. Copies share them, so that loading again reads none.
  std::shared_ptr<ConfigFiles> files = unread_config_files();
};

Strings process_environment();

// Layers the sources, derives values and checks them. One Error lists every problem.
// It opens configuration files only.
Config load_config(const ConfigSources& sources);

struct DeviceCounts {
  int64_t slices;
  int64_t in_a_slice;
};

// Whatever the mesh's degrees say. Throws if the keys that count the devices are not valid.
DeviceCounts count_devices(const ConfigSources& sources);

// Enough to find the devices, which the rest depends on. It leaves every problem for load_config().
Config preview_config(const ConfigSources& sources);

}  // namespace weft
