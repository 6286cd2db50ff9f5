// A conversion from its keys, with the calibration that GPTQ needs.
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/decode/calibration.h"
#include "weft/job/convert.h"
#include "weft/job/decoding.h"
#include "weft/job/job_config.h"

namespace weft {
namespace {

// Starts only once it is asked, so that a bad destination is refused at once.
class LazyCalibration {
 public:
  LazyCalibration(ConfigSources sources, int64_t tokens)
      : sources_(std::move(sources)), tokens_(tokens) {
    sources_.arguments.insert(sources_.arguments.end(),
                              {"quantization=", "quantize_kvcache=false", "log_config=false",
                               "enable_checkpointing=false", "use_generation_config=false"});
  }

  std::vector<float> moments(const std::string& name) {
    if (!calibration_) start();
    return calibration_->moments(name);
  }

 private:
  void start() {
    try {
      const JobSpec job = resolve_without_data(sources_, Job::kDecode);
      runtime_.reset(new Runtime(open_runtime(job)));
      model_ = load_model(job, *runtime_, Calibration::kBatchSlots);
    } catch (const Error& error) {
      fail(
          "{}\nCalibration runs the model; --calibration-tokens 0 does without, at some cost in "
          "quality",
          error.what());
    }
    calibration_.emplace(*model_, tokens_);
  }

  ConfigSources sources_;
  int64_t tokens_;
  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<LoadedModel> model_;
  std::optional<Calibration> calibration_;
};

}  // namespace

int64_t run_conversion(ConfigSources sources, const std::string& source, ConversionOptions options,
                       std::optional<int64_t> calibration_tokens) {
  constexpr int64_t kFourBitCalibration = 16384;
  sources.arguments.insert(sources.arguments.end(),
                           {"load_parameters_path=" + source, "load_full_state_path="});
  const Config config = load_job_config(sources, Job::kConvert);
  for (const std::string& warning : config.warnings()) log_warning("{}", warning);
  const int64_t tokens =
      calibration_tokens.value_or(options.weights == NumberFormat::kInt4 ? kFourBitCalibration : 0);
  LazyCalibration calibration(sources, tokens);
  if (tokens > 0)
    options.moments = [&](const std::string& name) { return calibration.moments(name); };
  return convert_checkpoint(config, options);
}

}  // namespace weft
