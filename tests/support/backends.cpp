#include "support/backends.h"

#include <utility>

#include "support/configs.h"
#include "weft/backend/configured.h"
#include "weft/backend/cpu/kernels/bfloat16_product.h"
#include "weft/backend/xla/clients.h"
#include "weft/base/environment.h"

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
  options.multiplies_in_bfloat16 |=
      config.text("dtype") == "bfloat16" && cpu::has_bfloat16_products();
  const std::shared_ptr<xla::Client> client = options.plain ? nullptr : xla::open_client(config);
  return client ? make_xla_backend(client, xla_options(config, *client, Job::kTrain))
                : make_cpu_backend(options);
}

std::unique_ptr<Backend> test_backend(CpuOptions options) {
  if (chosen_keys().empty()) return make_cpu_backend(options);
  return test_backend(
      config_of(backend_keys() + "cpu_device_count=" + std::to_string(options.devices)), options);
}

WithBackend::WithBackend(const std::string& keys) : before_(std::exchange(chosen_keys(), keys)) {}

WithBackend::~WithBackend() { chosen_keys() = before_; }

}  // namespace weft::testing
