#include "weft/cluster/coordinator.h"

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {
namespace {

constexpr int kMaxProcesses = 1 << 16;
constexpr int kMaxPort = 65535;
constexpr int kDefaultPort = 1234;  // XPK opens this one.
constexpr int kTpuPort = 8476;      // And GKE this one.

int number_in(const std::string& what, std::string_view text) {
  const int64_t value = parse_integer(trim(text)).value_or(-1);
  if (value < 0 || value > kMaxProcesses)
    fail("{} is '{}'; write a number from 0 to {}", what, excerpt(text), kMaxProcesses);
  return static_cast<int>(value);
}

// The first of the variables that is set.
std::optional<int> number(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto text = environment_variable(name)) return number_in(name, *text);
  }
  return std::nullopt;
}

// "host", "host:port" or "[IPv6]:port".
Coordinator at(std::string address, int port, int rank, int size) {
  const size_t colon = address.rfind(':');
  if (colon != std::string::npos && (address.find(':') == colon || address[colon - 1] == ']')) {
    port = number_in("the coordinator's port", address.substr(colon + 1));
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

std::optional<Coordinator> named_coordinator() {
  std::optional<std::string> address = environment_variable("JAX_COORDINATOR_ADDRESS");
  if (!address) address = environment_variable("JAX_COORDINATOR_IP");
  const std::optional<int> size =
      address ? number({"JAX_NUM_PROCESSES", "JAX_PROCESS_COUNT", "NNODES"}) : std::nullopt;
  if (!address || !size) return std::nullopt;
  std::optional<int> rank = number({"JAX_PROCESS_ID", "NODE_RANK"});
  if (const std::optional<int> in_job = number({"JOB_COMPLETION_INDEX"}); !rank && in_job) {
    const int64_t earlier =
        int64_t{number({"JOB_INDEX"}).value_or(0)} * number({"PROCESSES_IN_JOB"}).value_or(0);
    rank = static_cast<int>(std::min<int64_t>(earlier, kMaxProcesses)) + *in_job;
  }
  if (!rank && *size > 1)
    fail(
        "the environment names a coordinator and {} processes, but not this one's number; set "
        "JAX_PROCESS_ID",
        *size);
  return at(*address, number({"JAX_COORDINATOR_PORT"}).value_or(kDefaultPort), rank.value_or(0),
            *size);
}

std::optional<Coordinator> tpu_coordinator() {
  const std::optional<std::string> names = environment_variable("TPU_WORKER_HOSTNAMES");
  if (!names) return std::nullopt;
  const Strings hosts = split(*names, ',');
  const int64_t size = std::ssize(hosts) * number({"MEGASCALE_NUM_SLICES"}).value_or(1);
  if (size <= 1) return std::nullopt;
  const std::optional<int> worker = number({"TPU_WORKER_ID"});
  if (!worker || size > kMaxProcesses)
    fail(
        "TPU_WORKER_HOSTNAMES names several hosts, so TPU_WORKER_ID must number this one, of at "
        "most {}",
        kMaxProcesses);
  const std::string first =
      environment_variable("MEGASCALE_COORDINATOR_ADDRESS").value_or(hosts[0]);
  const int64_t rank = number({"MEGASCALE_SLICE_ID"}).value_or(0) * std::ssize(hosts) + *worker;
  // A port in those variables is libtpu's own.
  return at(first.substr(0, first.find(':')), number({"JAX_COORDINATOR_PORT"}).value_or(kTpuPort),
            static_cast<int>(std::min<int64_t>(rank, kMaxProcesses)), static_cast<int>(size));
}

}  // namespace

std::optional<Coordinator> find_coordinator() {
  std::optional<Coordinator> found = named_coordinator();
  if (!found) found = tpu_coordinator();
  if (!found || found->size <= 1) return std::nullopt;
  if (const auto address = environment_variable("JAX_COORDINATOR_BIND_ADDRESS")) {
    const Coordinator bound = at(*address, found->port, found->rank, found->size);
    found->bind_host = bound.host;
    found->bind_port = bound.port;
  }
  return found;
}

}  // namespace weft
