#pragma once

#include "weft/cluster/processes.h"
#include "weft/config/load.h"

// `weft finetune`: it chooses keys for the one trainer, and says how the run went.
namespace weft::tune {

struct Request {
  std::string model;
  std::string data;
  std::string folder;  // The run's.
};

// In the run's folder: the keys that were chosen, the figures before and after, and the samples.
inline constexpr const char* kSummaryFile = "finetune.json";

// Starts or resumes the run. Every process calls it. Returns the signal that stopped it, or 0.
int finetune(ConfigSources given, const Request& request, Processes& processes);

}  // namespace weft::tune
