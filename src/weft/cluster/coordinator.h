#pragma once

#include <memory>
#include <optional>
#include <string>

#include "weft/cluster/job_key.h"
#include "weft/cluster/network.h"

namespace weft {

// Where the processes of a job meet when no launcher joins them. Rank 0 listens there.
struct Coordinator {
  std::string host;
  int port;
  int rank;
  int size;
  // Where rank 0 listens instead, if that address only forwards to it.
  std::string bind_host;
  int bind_port = 0;
  // Another machine of the job, if one is known.
  std::string other_host;
};

// As JAX finds it: under Slurm, by the variables that GKE, XPK and MaxText's GPU scripts set, or,
// only if the job `uses_tpus` of this machine, by its metadata server. Nothing for one process.
std::optional<Coordinator> find_coordinator(bool uses_tpus);

struct MeetingOptions {
  JobIdentity job;
  double timeout_seconds = 300;
};

// Joins every pair of processes by TCP. Each must prove that it has the job's JobKey. Throws if
// they have not all come in time.
std::unique_ptr<Network> meet_at(const Coordinator& coordinator, const MeetingOptions& options);

// At the first worker of the first slice: by GKE's variables, or else by a TPU VM's metadata
// server, which is asked only if `uses_tpus`.
std::optional<Coordinator> tpu_coordinator(bool uses_tpus);

}  // namespace weft
