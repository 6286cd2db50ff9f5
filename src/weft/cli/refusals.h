#pragma once

#include <string>
#include <vector>

#include "weft/config/load.h"

// What the jobs would say of some keys, found with no data or device.
namespace weft {

struct Refusal {
  std::string reason;
  Strings commands;  // Of train, compile, decode and serve.
};

// Of every command, each reason once. Data or a checkpoint that is yet to be named is no reason.
std::vector<Refusal> refusals_of_any(const Config& config);

// The configuration that `command` would run, with the keys of a checkpoint that is on this
// machine. Throws an Error with all the reasons if it would refuse.
Config config_for(const ConfigSources& sources, const std::string& command);

}  // namespace weft
