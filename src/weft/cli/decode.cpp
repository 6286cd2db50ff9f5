#include "weft/decode/decode.h"

#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/cli/commands.h"

namespace weft {

int decode_command(const ConfigSources& sources) {
  const Config config = load_job_config(sources, Job::kDecode);
  log_result("Input `{}` -> `{}`", config.text("prompt"), decode(config, *start_job(config)));
  return 0;
}

}  // namespace weft
