#include "weft/job/convert.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/partial_output.h"
#include "weft/cli/commands.h"
#include "weft/decode/calibration.h"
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
      job_.emplace(resolve_without_data(sources_, Job::kDecode));
      model_.emplace(job_->config, *job_->backend, Calibration::kSeats, Processes::alone(), true,
                     job_->checkpoints.opened);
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
  std::optional<StartedJob> job_;
  std::optional<LoadedModel> model_;
  std::optional<Calibration> calibration_;
};

}  // namespace

int convert_command(ConfigSources sources, const ConvertFlags& flags) {
  constexpr int64_t kFourBitCalibration = 16384;
  if (flags.format.empty() && flags.quantize.empty())
    fail("give --to hf, --to weft, --to peft or --quantize");
  if (flags.format != "hf" && !flags.dtype.empty() && flags.dtype != "float32")
    fail("Weft's checkpoints hold float32, or what --quantize makes; --dtype is for --to hf");
  if (contains({"hf", "peft"}, flags.format) && !flags.quantize.empty())
    fail("--quantize writes Weft's format; remove --to {}", flags.format);
  sources.arguments.insert(sources.arguments.end(),
                           {"load_parameters_path=" + flags.source, "load_full_state_path="});
  const Config config = load_job_config(sources, Job::kConvert);
  for (const std::string& warning : config.warnings()) log_warning("{}", warning);

  ConversionOptions options = {flags.destination, flags.format == "hf"};
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    if (flags.dtype == name_of(dtype)) options.dtype = dtype;
  }
  options.to_peft = flags.format == "peft";
  if (!flags.quantize.empty())
    options.weights = flags.quantize == "int8" ? NumberFormat::kInt8 : NumberFormat::kInt4;
  const int64_t tokens =
      flags.calibration_tokens.value_or(flags.quantize == "int4" ? kFourBitCalibration : 0);
  LazyCalibration calibration(sources, tokens);
  if (tokens > 0)
    options.moments = [&](const std::string& name) { return calibration.moments(name); };
  try {
    log_result("wrote {}: {} parameters", flags.destination, convert_checkpoint(config, options));
  } catch (const Interrupted& stop) {
    log_info("{}", stop.what());
    return status_after_signal(stop.signal);
  }
  return 0;
}

}  // namespace weft
