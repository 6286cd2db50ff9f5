#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/job/options/backend.h"

namespace weft {

int devices_command(const ConfigSources& sources) {
  const Accelerators found = find_accelerators();
  log_result("accelerators on this machine: {} TPU, {} NVIDIA GPU", found.tpus, found.gpus);
  const Devices devices = open_devices(device_request(preview_config(sources)));
  ConfigSources counted = sources;
  if (devices.client) counted.accelerators = devices.count();
  const Config config = load_config(counted);  // A misspelt key must not pass in silence.
  if (devices.client) {
    log_result("back end: xla, on {}", devices.describe());
    return 0;
  }
  const std::unique_ptr<Backend> backend =
      make_backend(devices, {.cpu_devices = static_cast<int>(config.integer("cpu_device_count"))},
                   Processes::alone());
  log_result("back end: cpu\n{}, with {} free for each", backend->description(),
             format_bytes(backend->available_bytes()));
  return 0;
}

}  // namespace weft
