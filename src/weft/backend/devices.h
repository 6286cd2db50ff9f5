#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "weft/backend/backend.h"
#include "weft/backend/lowering.h"
#include "weft/backend/program_file.h"
#include "weft/base/setting.h"
#include "weft/cluster/processes.h"

// Finding a job's devices, and making a back end for them.
namespace weft {

namespace xla {
class Client;
}  // namespace xla

// The accelerators that this process could use, found without loading a plugin.
struct Accelerators {
  int tpus = 0;
  std::string tpu_generation;  // As in topologies.tsv's shapes, such as v6e.
  int gpus = 0;                // NVIDIA's, after CUDA_VISIBLE_DEVICES.
};

// `root` is where /dev, /proc and /sys are found.
Accelerators find_accelerators(const std::string& root = "/");

enum class BackendChoice { kAuto, kCpu, kXla };
enum class HardwareChoice { kAuto, kCpu, kGpu, kTpu };

struct DeviceRequest {
  bool names_accelerator() const;  // Or a plugin.

  Setting<BackendChoice> backend;
  Setting<HardwareChoice> hardware;
  Setting<std::string> plugin;         // A path. Empty for the installed one.
  Setting<int64_t> cpu_devices = {1};  // If the user chose it, no accelerator is taken unasked.
  // Plugins read these as they load.
  bool has_experts = false;
  std::optional<std::string> dump_flags;
  bool dumps_on_all_ranks = false;
};

// Accelerators that need not be present, as a row of topologies.tsv gives them.
struct DescribedDevices {
  Setting<std::string> plugin;  // cuda or tpu. It cites the topology.
  std::string chip;
  std::string shape;  // Of a TPU slice, such as v6e:2x4.
  std::string host;   // Of one host's chips, such as 2x2x1.
  int64_t devices_per_slice = 1;
  int64_t slices = 1;
};

// Those of all of a job's processes. The default is the CPU back end's.
struct Devices {
  // Nothing on the CPU back end.
  std::optional<xla::DeviceTraits> traits() const;
  bool are_accelerators() const;
  // The rest is only for XLA's.
  int64_t count() const;
  int64_t slices() const;
  // A line for the plugin, and one for each device.
  std::string describe() const;

  std::shared_ptr<xla::Client> client;
};

// Throws if the back end rules out the devices.
void require_consistent(const DeviceRequest& request);

// Whether this machine has TPUs, by its own files, and the job would run on them.
bool uses_tpus(const DeviceRequest& request);

// Throws, with the remedy, if they are absent, or if the processes do not hold each of them exactly
// once. Every process of the job calls it.
Devices open_devices(const DeviceRequest& request, Processes& processes);
// The same devices, only to list them or to compile for them, so other hosts may hold some.
Devices open_devices(const DeviceRequest& request);
// Programs for these compile, and do not run.
Devices open_compiler(const DeviceRequest& request, const DescribedDevices& described);

using CompilerFlags = std::map<std::string, std::string>;

// From "--name=value --other". Throws an Error that says what is wrong, for the caller to say
// where.
CompilerFlags parse_compiler_flags(const std::string& text);

enum class MatmulPrecision { kDefault, kHigh, kHighest };

// XLA writes its files to a local folder, by DeviceRequest::dump_flags, and they are copied on.
struct HloDump {
  std::string local_directory;
  std::string destination;
  std::string module_name;  // Only files with this in their names are kept.
  bool deletes_local = false;
  bool is_of_all_ranks = false;
};

// A train step that was compiled ahead of time.
struct Precompiled {
  std::string path;
  xla::ProgramFile file;
  Strings changes;  // To keys that shape the program, since then.
};

struct BackendOptions {
  int64_t memory_limit = 0;  // In bytes, for each device. 0 means all that it has.
  int cpu_devices = 1;       // In each process, on the CPU back end.

  // The rest is for XLA.
  std::vector<int64_t> slice_mesh;  // The sizes of the mesh's axes within a slice.
  int64_t slices = 1;
  MatmulPrecision precision = MatmulPrecision::kDefault;
  CompilerFlags flags;  // The user's, which Weft's own yield to.
  bool has_experts = false;
  std::string cache_directory;  // Empty for no cache.
  std::optional<HloDump> dump;
  std::optional<Precompiled> train_step;
};

// Every process calls it. It takes as many of XLA's devices as the mesh has. The back end, and all
// that it makes, must not outlive `processes`.
std::unique_ptr<Backend> make_backend(const Devices& devices, BackendOptions options,
                                      Processes& processes);

// What XLA's back end compiled, to be saved.
xla::ProgramFile program_file(const Executable& executable);

// That of a back end on such devices, before there is one. Nothing means the CPU back end,
// for which the caller clears `allows_bfloat16_matmuls` if its processors lack them.
Target target_for(const std::optional<xla::DeviceTraits>& devices, const CompileOptions& options);

}  // namespace weft
