#include "weft/backend/cpu/cpu_backend.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/config/support.h"

namespace weft {

std::unique_ptr<Backend> start_job(const Config& config, Processes& processes) {
  log_config(config);
  if (config.text("dtype") != "float32") {
    log_info("dtype={}: the CPU back end computes in float32", config.text("dtype"));
  }
  return make_cpu_backend({.memory_limit = config.integer("memory_limit_bytes"),
                           .devices = static_cast<int>(config.integer("cpu_device_count")),
                           .processes = &processes});
}

}  // namespace weft
