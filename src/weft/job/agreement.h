#pragma once

#include "weft/cluster/processes.h"
#include "weft/config/load.h"

// What the ranks of a job must have in common. Each throws on every rank.
namespace weft {

// Checks the version, and gives `sources` the number of processes and one clock.
void agree_on_sources(ConfigSources& sources, Processes& processes);

// Such a key describes a rank's own machine.
bool may_differ_by_rank(std::string_view key);

// Names each key in which the ranks differ.
void require_same_config(const Config& config, Processes& processes);

}  // namespace weft
