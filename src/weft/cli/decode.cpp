#include "weft/decode/decode.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/job/decoding.h"
#include "weft/job/options/decoding.h"

namespace weft {

int run_decoding(const ConfigSources& sources, bool is_batched,
                 FunctionRef<int(LoadedModel&)> work) {
  return run_job(sources, Job::kDecode, [&](const JobSpec& job, Runtime& runtime) {
    Processes& processes = runtime.processes();
    processes.gather_results(Channel::kMain, [&] {
      if (processes.rank() == 0) save_quantized_weights(job);
      return "";
    });
    const auto model = load_model(job, runtime, is_batched ? served_batch_slots(job.config) : 1);
    if (processes.rank() != 0) {
      model->runner.follow(model->draft.get());
      return 0;
    }
    const int status = work(*model);
    model->runner.dismiss_followers();
    return status;
  });
}

int decode_command(const ConfigSources& sources) {
  return run_decoding(sources, false, [](LoadedModel& model) {
    const RequestOptions& asked = model.options.request;
    const Decoded output = decode(model);
    if (!output.reasoning.empty()) log_info("reasoning: {}", output.reasoning);
    log_result("Input `{}` -> `{}`", asked.prompt, output.text);
    for (const TokenScore& score : output.scores)
      log_result("token {}: log-probability {:.6f}", score.own.token, score.own.log_probability);
    if (!output.text.starts_with(asked.expected_start.value))
      fail("the output does not start with {}", asked.expected_start.cited);
    return 0;
  });
}

}  // namespace weft
