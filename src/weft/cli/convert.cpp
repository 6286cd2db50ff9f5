#include "weft/job/convert.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/partial_output.h"
#include "weft/cli/commands.h"
#include "weft/io/remote/hub.h"
#include "weft/job/model_argument.h"

namespace weft {

int convert_command(ConfigSources sources, const ConvertFlags& flags) {
  if (flags.format.empty() && flags.quantize.empty())
    fail("give --to hf, --to weft, --to peft or --quantize");
  if (flags.format != "hf" && !flags.dtype.empty() && flags.dtype != "float32")
    fail("Weft's checkpoints hold float32, or what --quantize makes; --dtype is for --to hf");
  if (contains({"hf", "peft"}, flags.format) && !flags.quantize.empty())
    fail("--quantize writes Weft's format; remove --to {}", flags.format);

  ConversionOptions options = {flags.destination};
  if (flags.format == "hf") options.format = ModelFormat::kHuggingFace;
  if (flags.format == "peft") options.format = ModelFormat::kPeft;
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    if (flags.dtype == name_of(dtype)) options.dtype = dtype;
  }
  if (!flags.quantize.empty())
    options.weights = flags.quantize == "int8" ? NumberFormat::kInt8 : NumberFormat::kInt4;
  set_hub_token(preview_config(sources).text("hf_access_token"));
  const std::string source = locate_model(flags.source);
  try {
    log_result("wrote {}: {} parameters", flags.destination,
               run_conversion(std::move(sources), source, options, flags.calibration_tokens));
  } catch (const Interrupted& stop) {
    log_info("{}", stop.what());
    return status_after_signal(stop.signal);
  }
  return 0;
}

}  // namespace weft
