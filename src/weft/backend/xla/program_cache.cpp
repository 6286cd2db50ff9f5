#include "weft/backend/xla/program_cache.h"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <fstream>

#include "weft/base/checksum.h"
#include "weft/base/environment.h"
#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft::xla {
namespace {

// Code for a CPU uses all that it has, and a home directory may be shared between unlike ones.
std::string processor_features() {
  std::ifstream description("/proc/cpuinfo");
  std::string line;
  while (std::getline(description, line) && !line.starts_with("flags") &&
         !line.starts_with("Features")) {
  }
  return line;
}

// A GPU's program holds cuDNN's plans. The plugin loads the library by this name too.
size_t loaded_cudnn_version() {
  void* library = dlopen("libcudnn.so.9", RTLD_LAZY);
  void* function = library == nullptr ? nullptr : dlsym(library, "cudnnGetVersion");
  return function == nullptr ? 0 : reinterpret_cast<size_t (*)()>(function)();
}

}  // namespace

std::string describe_hardware(const std::string& platform, const std::vector<Device>& devices) {
  std::string text = platform == "cpu"    ? processor_features()
                     : platform == "cuda" ? fmt::format("cuDNN {}", loaded_cudnn_version())
                                          : "";
  for (const Device& device : devices) {
    text += fmt::format("\n{}: {} of process {} in slice {} at {}", device.id, device.kind,
                        device.process, device.slice, fmt::join(device.coordinates, ","));
  }
  return text;
}

ProgramCache::ProgramCache(const std::string& directory, const Client& client,
                           const std::string& request)
    : client_(client) {
  if (directory.empty()) return;
  const Strings circumstances = {client.plugin().versions(),
                                 std::to_string(File::open(client.plugin().path()).size()),
                                 client.version(),
                                 describe_hardware(client.platform(), client.devices()),
                                 environment_variable("XLA_FLAGS").value_or(""),
                                 environment_variable("LIBTPU_INIT_ARGS").value_or("")};
  const std::string key = join(circumstances, "\n") + '\n' + request;
  path_ = join_path(directory, "weft-" + to_hex(checksum(key)) + to_hex(checksum(key, 1)));
}

std::optional<ProgramCache::Entry> ProgramCache::load(Processes& processes) const {
  if (path_.empty()) return std::nullopt;
  std::optional<Entry> entry;
  try {
    if (is_file(path_)) {
      const ProgramFile file = ProgramFile::read(path_);
      entry = {client_.deserialize(file.executable), file.peak_bytes};
    }
  } catch (const Error& error) {
    log_warning("compiling again, since the cached program did not load: {}", error.what());
  }
  if (processes.minimum(entry ? 1 : 0) == 0) return std::nullopt;
  log_info("loaded a compiled program from {}", path_);
  return entry;
}

void ProgramCache::store(FunctionRef<ProgramFile()> file) const {
  try {
    if (!path_.empty()) file().write(path_);
  } catch (const Error& error) {
    log_warning("the compiled program is not cached (jax_cache_dir): {}", error.what());
  }
}

}  // namespace weft::xla
