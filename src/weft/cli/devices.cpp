#include "weft/backend/cpu/cpu_backend.h"
#include "weft/backend/xla/clients.h"
#include "weft/backend/xla/machine.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"

namespace weft {

int devices_command(const ConfigSources& sources) {
  const xla::Accelerators found = xla::find_accelerators();
  log_result("accelerators on this machine: {} TPU, {} NVIDIA GPU", found.tpus, found.gpus);
  const std::shared_ptr<xla::Client> client = xla::open_client(preview_config(sources));
  ConfigSources counted = sources;
  if (client) counted.accelerators = std::ssize(client->devices());
  const Config config = load_config(counted);  // A misspelt key must not pass in silence.
  if (!client) {
    const std::unique_ptr<Backend> backend =
        make_cpu_backend({.devices = static_cast<int>(config.integer("cpu_device_count"))});
    log_result("back end: cpu\n{}, with {} free for each", backend->description(),
               format_bytes(backend->available_bytes()));
    return 0;
  }
  log_result("back end: xla, on {} ({})", client->plugin().path(), client->plugin().versions());
  for (const xla::Device& device : client->devices()) {
    std::string line = fmt::format("device {}: {}, slice {}", device.id, device.kind, device.slice);
    if (!device.coordinates.empty())
      line += fmt::format(", at ({})", fmt::join(device.coordinates, ", "));
    log_result("{}{}", line,
               device.memory_bytes > 0 ? ", " + format_bytes(device.memory_bytes) : "");
  }
  return 0;
}

}  // namespace weft
