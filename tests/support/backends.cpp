#include "support/backends.h"

#include <utility>

#include "support/configs.h"
#include "weft/base/environment.h"
#include "weft/job/options/backend.h"

namespace weft::testing {
namespace {

std::string& chosen_keys() {
  static std::string keys = environment_variable("WEFT_TEST_KEYS").value_or("");
  return keys;
}

class PluginCheck : public ::testing::Environment {
  void SetUp() override {
    if (chosen_keys() == "backend=xla hardware=cpu") SKIP_WITHOUT_PLUGIN("cpu");
  }
};

const auto* const kPluginCheck = ::testing::AddGlobalTestEnvironment(new PluginCheck);

}  // namespace

std::string backend_keys() {
  return " jax_cache_dir= matmul_precision=highest " +
         (chosen_keys().empty() ? "backend=cpu" : chosen_keys()) + ' ';
}

std::unique_ptr<Backend> test_backend(const Config& config, CpuOptions options) {
  options.devices = static_cast<int>(config.integer("cpu_device_count"));
  const Devices devices = options.plain ? Devices() : open_devices(device_request(config));
  return devices.client
             ? make_backend(devices, backend_options(config, devices), Processes::alone())
             : make_cpu_backend(options);
}

std::unique_ptr<Backend> test_backend(CpuOptions options) {
  if (chosen_keys().empty()) return make_cpu_backend(options);
  return test_backend(
      config_of(backend_keys() + "cpu_device_count=" + std::to_string(options.devices)), options);
}

CompileOptions test_compile_options(const Config& config) {
  CompileOptions options = training_compile_options(config);
  options.allows_bfloat16_matmuls = config.text("dtype") == "bfloat16";
  return options;
}

CompileOptions test_compile_options() {
  return chosen_keys().empty() ? CompileOptions()
                               : training_compile_options(config_of(backend_keys()));
}

WithBackend::WithBackend(const std::string& keys) : before_(std::exchange(chosen_keys(), keys)) {}

WithBackend::~WithBackend() { chosen_keys() = before_; }

}  // namespace weft::testing
