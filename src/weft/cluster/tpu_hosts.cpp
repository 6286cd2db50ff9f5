#include "weft/cluster/coordinator.h"

#include "weft/cluster/variables.h"
#include "weft/io/remote/google_metadata.h"

namespace weft {
namespace {

constexpr int kJaxTpuPort = 8482;
constexpr int kGkePort = 8476;  // GKE opens it, but a process's libtpu may be given it too.

struct Slice {
  Strings workers;  // Each may have libtpu's port.
  std::optional<int> own;
  int port;
  std::string settings;  // The attribute tpu-env: lines such as "MEGASCALE_NUM_SLICES: '2'".

  std::optional<std::string> setting(const char* name) const {
    if (std::optional<std::string> value = environment_variable(name)) return value;
    for (const std::string& line : split(settings, '\n')) {
      const size_t colon = line.find(':');
      if (colon == std::string::npos || trim(line.substr(0, colon)) != name) continue;
      std::string value = replace_all(trim(line.substr(colon + 1)), "'", "");
      if (!value.empty()) return value;
    }
    return std::nullopt;
  }
};

HttpRequest attribute_request(const std::string& name) {
  // JAX reads the first, and Google's other libraries the second.
  const std::string host =
      first_variable({"GCE_METADATA_IP", "GCE_METADATA_HOST"}).value_or(kGoogleMetadataHost);
  return metadata_request(host, "attributes/" + name);
}

// Empty if the machine has none of that name.
std::string vm_attribute(const std::string& name) {
  const HttpRequest request = attribute_request(name);
  const HttpResponse response = send_request(request);
  if (response.is_success()) return std::string(trim(response.body));
  if (response.status == 404) return "";
  fail(
      "cannot learn this TPU slice's hosts from {}: {}. Set JAX_COORDINATOR_ADDRESS, "
      "JAX_NUM_PROCESSES and JAX_PROCESS_ID on each host, or skip_jax_distributed_system=true if "
      "there is one",
      request.url, response.describe());
}

std::optional<Slice> slice_from_variables(bool may_ask) {
  // With several containers on a machine, only the first lists them all.
  const std::optional<std::string> processes = environment_variable("TPU_PROCESS_ADDRESSES");
  const std::optional<std::string> names =
      processes ? processes : environment_variable("TPU_WORKER_HOSTNAMES");
  if (!names) return std::nullopt;
  Slice slice = {split(*names, ','), launch_variable({"TPU_WORKER_ID"}),
                 processes ? kJaxTpuPort : kGkePort};
  // A pod has all that it needs in its variables, and may be kept from the server.
  if (may_ask && !environment_variable("MEGASCALE_NUM_SLICES")) {
    const HttpResponse response = send_once(attribute_request("tpu-env"));
    if (response.is_success()) slice.settings = response.body;
  }
  return slice;
}

std::optional<Slice> slice_from_metadata() {
  const std::string own = vm_attribute("agent-worker-number");
  if (own.empty()) return std::nullopt;
  Slice slice = {split(vm_attribute("worker-network-endpoints"), ','),
                 launch_number("the metadata's agent-worker-number", own), kJaxTpuPort,
                 vm_attribute("tpu-env")};
  for (std::string& worker : slice.workers) {
    const Strings parts = split(worker, ':');
    if ((parts.size() != 1 && parts.size() != 3) || parts.back().empty()) {
      fail(
          "the metadata's worker-network-endpoints has '{}', which is neither a host nor "
          "NAME:ID:ADDRESS; set JAX_COORDINATOR_ADDRESS, JAX_NUM_PROCESSES and JAX_PROCESS_ID",
          excerpt(worker));
    }
    worker = parts.back();
  }
  return slice;
}

// So libtpu is told to take this host's chips alone, though they are part of a larger slice.
bool is_held_to_one_host() {
  return !environment_variable("MEGASCALE_NUM_SLICES") &&
         (environment_variable("TPU_PROCESS_BOUNDS") == "1,1,1" ||
          environment_variable("TPU_HOST_BOUNDS") == "1,1,1");
}

}  // namespace

std::optional<Coordinator> tpu_coordinator(bool uses_tpus) {
  const bool may_ask =
      uses_tpus && !environment_variable("TPU_SKIP_MDS_QUERY") && !is_held_to_one_host();
  std::optional<Slice> slice = slice_from_variables(may_ask);
  if (!slice && may_ask) slice = slice_from_metadata();
  if (!slice) return std::nullopt;
  const auto number = [&](const char* name, const char* usual) {
    return int64_t{launch_number(name, slice->setting(name).value_or(usual))};
  };
  const int64_t workers = std::ssize(slice->workers);
  const int64_t size = workers * number("MEGASCALE_NUM_SLICES", "1");
  if (size <= 1) return std::nullopt;
  if (size > kMaxProcesses)
    fail("the TPU slices have {} workers, of at most {}", size, kMaxProcesses);
  if (!slice->own || *slice->own >= workers)
    fail("this TPU slice has {} workers, so TPU_WORKER_ID must number this one, from 0", workers);
  const std::string first =
      slice->setting("MEGASCALE_COORDINATOR_ADDRESS").value_or(slice->workers[0]);
  const int64_t rank = number("MEGASCALE_SLICE_ID", "0") * workers + *slice->own;
  return Coordinator{std::string(trim(first.substr(0, first.find(':')))), slice->port,
                     static_cast<int>(std::min<int64_t>(rank, kMaxProcesses)),
                     static_cast<int>(size)};
}

}  // namespace weft
