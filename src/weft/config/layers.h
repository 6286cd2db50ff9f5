#pragma once

#include <string>

#include "weft/base/error.h"
#include "weft/config/load.h"
#include "weft/config/settings.h"

namespace weft {

struct Layers {
  Settings settings;
  std::string directory;  // The configuration file's.
  Strings warnings;
};

// Decides which source's value each key takes, and reports those that conflict.
Layers read_layers(const ConfigSources& sources, Problems& problems);

// A key's value so far. If it is not valid, that is reported later, with all the others.
Json peek(const std::string& name, const Settings& settings);

// Whether nothing but a default gives the key, be it one that a copy of base.yml repeats.
bool is_open(const std::string& name, const Settings& settings);

// Gives the keys that the user left open the values that suit the job: those that a resumed run
// began with, those that were fitted to the data, and those of its kind of fine-tuning.
void add_job_defaults(const ConfigSources& sources, Settings& settings);

}  // namespace weft
