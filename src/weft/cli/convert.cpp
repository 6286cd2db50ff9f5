#include "weft/checkpoint/convert.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/cli/commands.h"

namespace weft {

int convert_command(ConfigSources sources, const ConvertFlags& flags) {
  if (flags.format == "weft" && flags.dtype != "float32")
    fail("Weft's checkpoints hold float32; --dtype is for --to hf");
  sources.arguments.insert(sources.arguments.end(),
                           {"load_parameters_path=" + flags.source, "load_full_state_path="});
  const Config config = load_job_config(sources, Job::kConvert);
  for (const std::string& warning : config.warnings()) log_warning("{}", warning);
  const int64_t parameters =
      convert_checkpoint(config, {flags.destination, flags.format == "hf",
                                  flags.dtype == "float32" ? DType::kFloat32 : DType::kBFloat16});
  log_result("wrote {}: {} parameters", flags.destination, parameters);
  return 0;
}

}  // namespace weft
