#include "weft/cluster/coordinator.h"

#include "weft/cluster/slurm.h"
#include "weft/cluster/variables.h"

namespace weft {
namespace {

constexpr int kMaxPort = 65535;
constexpr int kDefaultPort = 1234;  // XPK opens this one.

// "host", "host:port" or "[IPv6]:port".
Coordinator at(std::string address, int port, int rank, int size) {
  const size_t colon = address.rfind(':');
  if (colon != std::string::npos && (address.find(':') == colon || address[colon - 1] == ']')) {
    port = launch_number("the coordinator's port", address.substr(colon + 1));
    address.resize(colon);
  }
  std::erase_if(address,
                [](char letter) { return letter == '[' || letter == ']' || letter == ' '; });
  if (port == 0 || port > kMaxPort)
    fail("the coordinator's port is {}; choose one from 1 to {}", port, kMaxPort);
  if (rank >= size)
    fail("the environment makes this process number {} of only {}; they count from 0", rank, size);
  return {address, port, rank, size};
}

std::optional<std::string> named_address() {
  return first_variable({"JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_IP"});
}

std::optional<Coordinator> named_coordinator() {
  const std::optional<std::string> address = named_address();
  if (!address) return std::nullopt;
  const auto size = launch_variable({"JAX_NUM_PROCESSES", "JAX_PROCESS_COUNT", "NNODES"});
  if (!size) return std::nullopt;
  std::optional<int> rank = launch_variable({"JAX_PROCESS_ID", "NODE_RANK"});
  if (const std::optional<int> in_job = launch_variable({"JOB_COMPLETION_INDEX"});
      !rank && in_job) {
    const int64_t earlier = int64_t{launch_variable({"JOB_INDEX"}).value_or(0)} *
                            launch_variable({"PROCESSES_IN_JOB"}).value_or(0);
    rank = static_cast<int>(std::min<int64_t>(earlier, kMaxProcesses)) + *in_job;
  }
  if (!rank && *size > 1)
    fail(
        "the environment names a coordinator and {} processes, but not this one's number; set "
        "JAX_PROCESS_ID",
        *size);
  return Coordinator{*address, kDefaultPort, rank.value_or(0), *size};
}

}  // namespace

std::optional<Coordinator> find_coordinator(bool uses_tpus) {
  std::optional<Coordinator> found = slurm_coordinator();
  if (!found) found = named_coordinator();
  if (!found) found = tpu_coordinator(uses_tpus);
  if (!found) return std::nullopt;
  // As in JAX, an address that is named holds even where a cluster gives the count and the rank.
  const std::string other_host = named_address() ? "" : found->other_host;
  found =
      at(named_address().value_or(found->host),
         launch_variable({"JAX_COORDINATOR_PORT"}).value_or(found->port), found->rank, found->size);
  if (found->size <= 1) return std::nullopt;
  found->other_host = other_host;
  if (const auto address = environment_variable("JAX_COORDINATOR_BIND_ADDRESS")) {
    const Coordinator bound = at(*address, found->port, found->rank, found->size);
    found->bind_host = bound.host;
    found->bind_port = bound.port;
  }
  return found;
}

}  // namespace weft
