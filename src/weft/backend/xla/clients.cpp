// Loads the plugin that a request needs, and opens its devices or its compiler.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "weft/backend/devices.h"
#include "weft/backend/host.h"
#include "weft/backend/plugins.h"
#include "weft/backend/xla/machine.h"
#include "weft/backend/xla/mlir.h"
#include "weft/backend/xla/pjrt/client.h"
#include "weft/backend/xla/plugins/environment.h"
#include "weft/base/checksum.h"
#include "weft/base/environment.h"
#include "weft/base/log.h"
#include "weft/io/paths.h"

namespace weft::xla {
namespace {

constexpr double kGpuMemoryShare = 0.9;  // The rest is for CUDA's and NCCL's own use.

// `name` is the plugin's, and `asker` cites the key that wants it.
const Plugin& load_plugin(const DeviceRequest& request, const std::string& name,
                          const std::string& asker, const std::string& tpu_generation) {
  std::string path = request.plugin;
  if (path.empty()) path = find_plugin(name).value_or("");
  if (path.empty())
    fail(
        "{}: the {} plugin is not installed; run `weft plugins install {}`, or give "
        "pjrt_plugin=PATH",
        asker, name, name);
  if (name == "cuda") load_cuda_libraries(path);
  // Another version may lack a flag, which would end the process.
  if (path == plugin_wheel("tpu").installed_path())
    tune_libtpu(tpu_generation, request.has_experts);
  return Plugin::load(path);
}

// Empty if the file's name does not tell.
std::string kind_of_plugin(const std::string& path) {
  for (const char* name : {"cuda", "rocm", "tpu", "cpu"}) {
    if (base_name(path).find(name) != std::string::npos) return name;
  }
  return "";
}

// The plugin of the accelerators that hardware=auto would take, if any.
std::string automatic_choice(const DeviceRequest& request, const Accelerators& found) {
  if (request.hardware != HardwareChoice::kAuto || request.cpu_devices.is_set) return "";
  return found.tpus > 0 ? "tpu" : found.gpus > 0 ? "cuda" : "";
}

// The plugin to use: cpu, cuda, rocm, tpu or other; or empty for the CPU back end.
std::string choose_plugin(const DeviceRequest& request, const Accelerators& found) {
  std::string asked = request.hardware == HardwareChoice::kGpu   ? "cuda"
                      : request.hardware == HardwareChoice::kTpu ? "tpu"
                                                                 : "";
  const std::string& path = request.plugin;
  require_consistent(request);
  if (request.backend == BackendChoice::kCpu) return "";
  if (std::string kind = path.empty() ? "" : kind_of_plugin(path); !kind.empty()) return kind;
  if (!asked.empty()) return asked;
  if (!path.empty()) return request.hardware == HardwareChoice::kCpu ? "cpu" : "other";
  const bool needs_xla = request.backend == BackendChoice::kXla;
  if (std::string present = automatic_choice(request, found);
      !present.empty() && (needs_xla || find_plugin(present)))
    return present;
  return needs_xla ? "cpu" : "";
}

// Ranks on one machine divide its cards, unless the launcher already has.
Settings gpu_settings(const Processes& processes, const Strings& machines, int cards) {
  const std::string share = environment_variable("XLA_PYTHON_CLIENT_MEM_FRACTION").value_or("");
  const double fraction = share.empty() ? kGpuMemoryShare : std::strtod(share.c_str(), nullptr);
  if (!(fraction > 0 && fraction <= 1))
    fail("XLA_PYTHON_CLIENT_MEM_FRACTION is '{}'; write a share such as 0.9", excerpt(share));
  Settings settings = {{"memory_fraction", static_cast<float>(fraction)}};
  if (processes.size() == 1) return settings;
  settings["node_id"] = int64_t{processes.rank()};
  settings["num_nodes"] = int64_t{processes.size()};
  const std::string& own = machines[processes.rank()];
  const int64_t ranks = std::count(machines.begin(), machines.end(), own);
  if (ranks == 1 || cards <= 1) return settings;
  if (cards % ranks != 0)
    fail(
        "{} ranks cannot divide a machine's {} cards; start one on each machine, or one for each "
        "card",
        ranks, cards);
  const int64_t first =
      std::count(machines.begin(), machines.begin() + processes.rank(), own) * cards / ranks;
  settings["visible_devices"] = range(first, first + cards / ranks);
  return settings;
}

std::string machine_and_cards() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data() + (' ' + environment_variable("CUDA_VISIBLE_DEVICES").value_or(""));
}

// A plugin finds its peers by itself, so its idea of the job need not be Weft's.
void require_devices_held_once(const Client& client, Processes& processes) {
  constexpr std::string_view kNotJoined =
      "so their plugins did not join, and each would run the job alone. Start one process on each "
      "host of the same slices; for several slices, set MEGASCALE_NUM_SLICES, MEGASCALE_SLICE_ID "
      "and MEGASCALE_COORDINATOR_ADDRESS";
  std::set<std::string> seen;
  std::string own;
  for (const Device& device : client.devices()) {
    seen.insert(std::to_string(device.id));
    if (device.handle != nullptr) own += std::to_string(device.id) + ' ';
  }
  const Strings views =
      processes.all_gather(Channel::kMain, to_hex(checksum(join({seen.begin(), seen.end()}, " "))));
  const Strings holdings = processes.all_gather(Channel::kMain, own);
  std::map<std::string, size_t> holders;
  for (size_t rank = 0; rank < views.size(); ++rank) {
    if (views[rank] != views[0]) fail("ranks 0 and {} see different devices, {}", rank, kNotJoined);
    for (const std::string& id : split(holdings[rank], ' ')) {
      if (!id.empty() && !holders.emplace(id, rank).second)
        fail("ranks {} and {} both hold device {}, {}", holders[id], rank, id, kNotJoined);
    }
  }
  if (seen.empty()) fail("{} found no devices; check the driver", client.plugin().path());
  if (holders.size() < seen.size()) {
    fail(
        "the plugin has {} devices, but this job's {} process(es) hold only {} of them, so other "
        "hosts have the rest. Start Weft on every host, with JAX_COORDINATOR_ADDRESS=HOST:PORT of "
        "the first, JAX_NUM_PROCESSES as the number of hosts, and JAX_PROCESS_ID as each one's "
        "number from 0",
        seen.size(), processes.size(), holders.size());
  }
}

std::shared_ptr<Client> connect_client(const DeviceRequest& request, Processes& processes) {
  const Accelerators found =
      request.backend == BackendChoice::kCpu ? Accelerators() : find_accelerators();
  const std::string name = choose_plugin(request, found);
  if (const std::string idle = automatic_choice(request, found); name.empty() && !idle.empty()) {
    log_warning(
        "running on the CPU, though this machine has an accelerator; `weft plugins install {}` "
        "lets Weft use it",
        idle);
  }
  processes.require_same("the plugin that they would use", name.empty() ? "none" : name);
  if (name.empty()) return nullptr;

  const bool is_given = !request.plugin.value.empty();
  if ((name == "tpu" && found.tpus == 0) || (name == "cuda" && found.gpus == 0 && !is_given)) {
    fail(
        "{}: this machine has no {}. Use hardware=cpu, or `weft compile compile_topology={}` to "
        "check the run without one",
        is_given ? request.plugin.cited : request.hardware.cited,
        name == "tpu" ? "TPU" : "NVIDIA GPU, or no driver for it",
        name == "tpu" ? "v6e-8" : "h100-8");
  }
  if (name == "cpu" && processes.size() > 1)
    fail(
        "XLA's CPU plugin has one process only; use backend=cpu, or cpu_device_count for more "
        "devices");
  prepare_environment(found.tpus > 0);
  if (request.dump_flags && (processes.rank() == 0 || request.dumps_on_all_ranks))
    add_xla_flags(*request.dump_flags);

  Settings settings;
  if (name == "cpu") settings["cpu_device_count"] = request.cpu_devices.value;
  if (name == "cuda" || name == "rocm") {
    settings = gpu_settings(processes, processes.all_gather(Channel::kMain, machine_and_cards()),
                            found.gpus);
    // The limit is read before any plan is made, so it must allow whatever one may offload.
    allow_pinned_memory(cpu::available_memory());
  }
  const bool is_automatic = request.hardware == HardwareChoice::kAuto;
  const Plugin& plugin = load_plugin(
      request, name, is_automatic || name == "cpu" ? request.backend.cited : request.hardware.cited,
      found.tpu_generation);
  std::shared_ptr<Client> client;
  try {
    client = Client::connect(
        plugin, settings,
        processes.size() > 1 ? std::make_shared<KeyValueStore>(processes) : nullptr);
  } catch (const Error& error) {
    fail("{} could not open its devices: {}. Check the driver, or use hardware=cpu", plugin.path(),
         error.what());
  }
  const std::string& platform = client->platform();
  const bool is_as_asked =
      request.hardware == HardwareChoice::kGpu
          ? contains({"cuda", "rocm", "gpu"}, platform)
          : platform == (request.hardware == HardwareChoice::kTpu ? "tpu" : "cpu");
  if (!is_automatic && !is_as_asked)
    fail("{}: {} is a plugin for {}", request.hardware.cited, plugin.path(), platform);
  return client;
}

}  // namespace
}  // namespace weft::xla

namespace weft {

bool DeviceRequest::names_accelerator() const {
  return hardware == HardwareChoice::kGpu || hardware == HardwareChoice::kTpu ||
         !plugin.value.empty();
}

void require_consistent(const DeviceRequest& request) {
  if (request.backend == BackendChoice::kCpu && request.names_accelerator())
    fail("{} rules out {}; use backend=xla", request.backend.cited,
         request.plugin.value.empty() ? request.hardware.cited : request.plugin.cited);
}

bool uses_tpus(const DeviceRequest& request) {
  if (request.backend == BackendChoice::kCpu) return false;
  const Accelerators found = find_accelerators();
  return found.tpus > 0 && contains({"tpu", "other"}, xla::choose_plugin(request, found));
}

Devices open_devices(const DeviceRequest& request, Processes& processes) {
  Devices devices = {xla::connect_client(request, processes)};
  // Destroying a client waits for the other ranks, so a refusal must come before that.
  if (devices.client)
    processes.guard([&] { xla::require_devices_held_once(*devices.client, processes); });
  return devices;
}

Devices open_devices(const DeviceRequest& request) {
  return {xla::connect_client(request, Processes::alone())};
}

Devices open_compiler(const DeviceRequest& request, const DescribedDevices& described) {
  xla::prepare_environment(false);
  if (request.dump_flags) xla::add_xla_flags(*request.dump_flags);
  if (described.plugin.value == "cuda") {
    constexpr int64_t kCardsInMachine = 8;
    const int64_t cards = described.slices * described.devices_per_slice;
    const std::string topology = fmt::format(
        "{}x1x{}", std::max<int64_t>(1, cards / kCardsInMachine), std::min(cards, kCardsInMachine));
    const xla::Card card = xla::described_card(described.chip);
    return {xla::Client::describe(
        xla::load_plugin(request, "cuda", described.plugin.cited, ""), "",
        {{"target_config", card.target_config}, {"topology", topology}},
        static_cast<int64_t>(xla::kGpuMemoryShare * static_cast<double>(card.memory_bytes)))};
  }
  std::vector<int64_t> host;
  for (const std::string& size : split(described.host, 'x')) host.push_back(std::stoll(size));
  return {xla::Client::describe(
      xla::load_plugin(request, "tpu", described.plugin.cited, split(described.shape, ':')[0]),
      described.shape,
      {{"num_slices", described.slices},
       {"chip_config_name", described.chip},
       {"chips_per_host_bounds", host}})};
}

}  // namespace weft
