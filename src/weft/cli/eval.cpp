#include <cmath>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/identity.h"
#include "weft/cli/commands.h"
#include "weft/decode/evaluate.h"
#include "weft/decode/loaded_model.h"
#include "weft/io/json.h"

namespace weft {
namespace {

int64_t rows_to_score(const Config& config, const EvalFlags& flags) {
  if (flags.rows > 0) return flags.rows;
  const int64_t least_steps = config.text("dataset_type") == "synthetic" ? 1 : 0;
  return std::max(least_steps, config.integer("eval_steps")) *
         config.integer("micro_batch_size_to_eval_on");
}

}  // namespace

int eval_command(const ConfigSources& sources, const EvalFlags& flags) {
  return run_job(sources, Job::kEvaluate, [&](const StartedJob& job, Processes& processes) {
    Config config = job.config;
    if (config.text("dataset_type") == "synthetic" && !config.is_set("dataset_type")) {
      if (config.text("grain_eval_files").empty())
        fail("there is no data to score; set grain_eval_files, hf_path or dataset_path");
      config.derive("dataset_type", "grain");
    }
    if (config.flag("use_dpo"))
      fail(
          "{}: preferences are scored against a run's reference; set eval_interval in `weft train`",
          config.cite("use_dpo"));
    config.set("num_epoch", 1, {Layer::kArgument});
    config.derive("reuse_example_batch", 0);
    const Split split = flags.is_training_data ? Split::kTrain : Split::kEval;
    const std::optional<Tokenizer> tokenizer = tokenizer_for_data(config);
    const std::unique_ptr<BatchSource> data = make_source(config, split, tokenizer, processes);
    const Checkpoint checkpoint = checkpoint_to_decode(config);
    warn_of_model_changes(checkpoint, config, tokenizer);
    // Every process reads the same rows, and so takes the same steps.
    Runner runner(config, checkpoint, *job.backend, 1);
    log_info("evaluating on {}", runner.description());
    const Evaluation result = evaluate(runner, *data, rows_to_score(config, flags));
    if (result.tokens == 0) fail("{}: there is no token to score", cite_data(config, split));

    const double loss = result.total_loss / static_cast<double>(result.tokens);
    if (flags.json) {
      log_result("{}", dump_json({{"loss", loss},
                                  {"perplexity", std::exp(loss)},
                                  {"tokens", result.tokens},
                                  {"rows", result.rows}}));
    } else {
      log_result("loss: {:.4f}, perplexity: {:.3f}, over {} tokens in {} rows", loss,
                 std::exp(loss), result.tokens, result.rows);
    }
    return 0;
  });
}

}  // namespace weft
