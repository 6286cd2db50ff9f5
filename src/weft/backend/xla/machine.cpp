#include "weft/backend/xla/machine.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "weft/backend/xla/pjrt/client.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft::xla {
namespace {

// Google's network and disk adapters have the same vendor.
std::optional<std::string> tpu_generation(const std::string& pci_device) {
  static const std::map<std::string, std::string> kGenerations = {
      {"0x0027", "v3"},  {"0x005e", "v4"},    {"0x0062", "v5"},    {"0x0063", "v5e"},
      {"0x006f", "v6e"}, {"0x0076", "tpu7x"}, {"0x007c", "tpu8t"}, {"0x0083", "tpu8i"}};
  const auto id = [&](const char* name) {
    constexpr int64_t kPageBytes = 1 << 16;
    const std::string path = join_path(pci_device, name);
    return is_file(path) ? std::string(trim(read_file(path, kPageBytes))) : "";
  };
  if (id("vendor") != "0x1ae0" || !kGenerations.contains(id("device"))) return std::nullopt;
  return kGenerations.at(id("device"));
}

int count_gpus(const std::string& root) {
  const Strings nodes = list_directory(join_path(root, "dev"));
  int count =
      static_cast<int>(std::count_if(nodes.begin(), nodes.end(), [](const std::string& name) {
        return name.starts_with("nvidia") && parse_integer(name.substr(6));
      }));
  // A card's node may not be made until its first use, and Windows has none. nvidiactl proves
  // nothing: libcuda makes it even where there is no driver.
  if (count == 0)
    count = static_cast<int>(list_directory(join_path(root, "proc/driver/nvidia/gpus")).size());
  if (count == 0 && is_file(join_path(root, "usr/lib/wsl/lib/libcuda.so.1"))) count = 1;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr || count == 0) return count;
  const Strings listed = split(visible, ',');
  const auto ends_list = [](const std::string& name) {
    return trim(name).empty() || name.starts_with('-');
  };
  return static_cast<int>(std::find_if(listed.begin(), listed.end(), ends_list) - listed.begin());
}

}  // namespace

bool can_plan_cudnn() {
  return dlopen("libcuda.so.1", RTLD_LAZY) != nullptr &&
         dlopen("libcudnn.so.9", RTLD_LAZY) != nullptr;
}

DeviceTraits traits_of(const Client& client) {
  return {client.platform(), std::strtod(client.devices()[0].compute_capability.c_str(), nullptr),
          client.platform() == "cuda" && (client.can_run() || can_plan_cudnn())};
}

}  // namespace weft::xla

namespace weft {

Accelerators find_accelerators(const std::string& root) {
  Accelerators found = {.gpus = xla::count_gpus(root)};
  const std::string bus = join_path(root, "sys/bus/pci/devices");
  for (const std::string& name : list_directory(bus)) {
    if (const std::optional<std::string> generation = xla::tpu_generation(join_path(bus, name))) {
      ++found.tpus;
      found.tpu_generation = *generation;
    }
  }
  return found;
}

}  // namespace weft
