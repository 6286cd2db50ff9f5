// A conversion from its keys, with the calibration that GPTQ needs.
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/decode/calibration.h"
#include "weft/job/convert.h"
#include "weft/job/decoding.h"
#include "weft/job/job_config.h"
#include "weft/job/model_argument.h"

namespace weft {

int64_t run_conversion(ConfigSources sources, const std::string& source, ConversionOptions options,
                       std::optional<int64_t> calibration_tokens) {
  constexpr int64_t kFourBitCalibration = 16384;
  use_model(source, sources);
  const Config config = load_job_config(sources, Job::kConvert);
  for (const std::string& warning : config.warnings()) log_warning("{}", warning);
  const int64_t tokens =
      calibration_tokens.value_or(options.weights == NumberFormat::kInt4 ? kFourBitCalibration : 0);
  sources.arguments.insert(
      sources.arguments.end(),
      {"quantization=", "quantize_kvcache=false", "log_config=false", "enable_checkpointing=false",
       "use_generation_config=false",
       "save_quantized_params_path=", "image_path=", "decode_sampling_strategy=greedy"});
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<LoadedModel> model;
  std::optional<Calibration> calibration;
  // Starts only once it is asked, so that a bad destination is refused at once.
  const auto moments = [&](const std::string& name) {
    if (calibration) return calibration->moments(name);
    try {
      const JobSpec job = resolve_without_data(sources, Job::kDecode);
      runtime.reset(new Runtime(open_runtime(job)));
      model = load_model(job, *runtime, Calibration::kBatchSlots);
    } catch (const Error& error) {
      fail(
          "{}\nCalibration runs the model; --calibration-tokens 0 does without, at some cost in "
          "quality",
          error.what());
    }
    return calibration.emplace(*model, tokens).moments(name);
  };
  if (tokens > 0) options.moments = moments;
  return convert_checkpoint(config, options);
}

}  // namespace weft
