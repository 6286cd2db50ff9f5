#include "weft/decode/decode.h"

#include <cmath>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/io/json.h"
#include "weft/job/convert.h"

namespace weft {
namespace {

void save_quantized_weights(Config config) {
  const std::string name = config.is_null("quantization") ? "" : config.text("quantization");
  const std::string destination = config.text("save_quantized_params_path");
  if (name != "int8" && name != "int4")
    fail("{} needs quantization=int8 or int4", config.cite("save_quantized_params_path"));
  config.derive("load_parameters_path", checkpoint_to_decode(config).path());
  convert_checkpoint(config,
                     {.destination = destination,
                      .weights = name == "int8" ? NumberFormat::kInt8 : NumberFormat::kInt4});
  log_info("saved the quantized weights in {}", destination);
}

int64_t seats_of(const Config& config) {
  constexpr double kMostSeats = 4096;
  const double seats =
      std::ceil(config.real("per_device_batch_size") * config.real("num_target_devices"));
  if (seats > kMostSeats)
    fail("{}: at most {} requests run at once", config.cite("per_device_batch_size"), kMostSeats);
  return static_cast<int64_t>(seats);
}

}  // namespace

int run_decoding(const ConfigSources& sources, Job job, bool is_batched,
                 FunctionRef<int(LoadedModel&)> work) {
  return run_job(sources, job, [&](const StartedJob& started, Processes& processes) {
    const Config& config = started.config;
    processes.gather_results(Channel::kMain, [&] {
      if (processes.rank() == 0 && !config.text("save_quantized_params_path").empty())
        save_quantized_weights(config);
      return "";
    });
    LoadedModel model(config, *started.backend, is_batched ? seats_of(config) : 1, processes,
                      job == Job::kDecode, started.checkpoints.opened);
    if (processes.rank() != 0) {
      model.runner.follow();
      return 0;
    }
    const int status = work(model);
    model.runner.dismiss_followers();
    return status;
  });
}

int decode_command(const ConfigSources& sources) {
  return run_decoding(sources, Job::kDecode, false, [](LoadedModel& model) {
    const Config& config = model.config;
    const Decoded output = decode(model);
    if (!output.reasoning.empty()) log_info("reasoning: {}", output.reasoning);
    log_result("Input `{}` -> `{}`", config.text("prompt"), output.text);
    for (const TokenScore& score : output.scores)
      log_result("token {}: log-probability {:.6f}", score.own.token, score.own.log_probability);
    if (!output.text.starts_with(config.text("autoregressive_decode_assert")))
      fail("the output does not start with {}", config.cite("autoregressive_decode_assert"));
    return 0;
  });
}

}  // namespace weft
