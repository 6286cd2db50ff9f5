#include "weft/backend/devices.h"

#include <fmt/ranges.h>

#include "weft/backend/cpu/cpu_backend.h"
#include "weft/backend/xla/device_order.h"
#include "weft/backend/xla/machine.h"
#include "weft/backend/xla/xla_backend.h"

namespace weft {

std::optional<xla::DeviceTraits> Devices::traits() const {
  return client ? std::optional(xla::traits_of(*client)) : std::nullopt;
}

bool Devices::are_accelerators() const { return client && client->platform() != "cpu"; }
int64_t Devices::count() const { return std::ssize(client->devices()); }
int64_t Devices::slices() const { return xla::count_slices(client->devices()); }

std::string Devices::describe() const {
  std::string text = fmt::format("{} ({})", client->plugin().path(), client->plugin().versions());
  for (const xla::Device& device : client->devices()) {
    text += fmt::format("\ndevice {}: {}, slice {}", device.id, device.kind, device.slice);
    if (!device.coordinates.empty())
      text += fmt::format(", at ({})", fmt::join(device.coordinates, ", "));
    if (device.memory_bytes > 0) text += ", " + format_bytes(device.memory_bytes);
  }
  return text;
}

std::unique_ptr<Backend> make_backend(const Devices& devices, BackendOptions options,
                                      Processes& processes) {
  if (devices.client) return make_xla_backend(devices.client, std::move(options), processes);
  return make_cpu_backend({.memory_limit = options.memory_limit,
                           .devices = options.cpu_devices,
                           .processes = &processes});
}

Target target_for(const std::optional<xla::DeviceTraits>& devices, const CompileOptions& options) {
  return devices ? xla::target_of(devices->platform, xla::choose_attention(options, *devices))
                 : Target{.has_bfloat16 = options.allows_bfloat16_matmuls};
}

}  // namespace weft
