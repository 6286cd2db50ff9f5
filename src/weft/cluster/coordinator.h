#pragma once

#include <memory>
#include <optional>
#include <string>

#include "weft/cluster/network.h"

namespace weft {

// Where the processes of a job meet when no launcher joins them. Rank 0 listens there.
struct Coordinator {
  std::string host;
  int port;
  int rank;
  int size;
};

// By the variables that GKE, XPK and MaxText's GPU scripts set. Nothing for one process.
std::optional<Coordinator> find_coordinator();

// Joins every pair of processes by TCP. Throws if they have not all come within `seconds`.
std::unique_ptr<Network> meet_at(const Coordinator& coordinator, double seconds);

}  // namespace weft
