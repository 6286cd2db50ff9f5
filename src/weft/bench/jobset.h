#pragma once

#include "weft/bench/launch.h"

namespace weft::bench {

// A Kubernetes JobSet that trains the case on GKE's TPUs, a job for each slice, in YAML.
std::string jobset_manifest(const Launch& launch);

// Applies it with kubectl, waits for its end, fetches its log and deletes it.
Exit run_jobset(const Launch& launch);

}  // namespace weft::bench
