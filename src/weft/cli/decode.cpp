#include "weft/decode/decode.h"

#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/cli/commands.h"

namespace weft {

int decode_command(const ConfigSources& sources) {
  const auto [config, backend, devices] = start_job(sources, Job::kDecode);
  log_result("Input `{}` -> `{}`", config.text("prompt"), decode(config, *backend));
  return 0;
}

}  // namespace weft
