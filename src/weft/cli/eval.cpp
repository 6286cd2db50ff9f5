#include <cmath>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/config/fine_tuning.h"
#include "weft/decode/evaluate.h"
#include "weft/io/json.h"
#include "weft/job/decoding.h"
#include "weft/job/options/data.h"
#include "weft/job/preference_scores.h"
#include "weft/job/same_files.h"

namespace weft {
namespace {

int64_t rows_to_score(const Config& config, const EvalFlags& flags) {
  if (flags.rows > 0) return flags.rows;
  const int64_t least_steps = config.text("dataset_type") == "synthetic" ? 1 : 0;
  return std::max(least_steps, config.integer("eval_steps")) *
         config.integer("micro_batch_size_to_eval_on");
}

Config settle_for_scoring(Config config, const EvalFlags& flags) {
  if (!config.is_set("dataset_type") && !has_train_data(config) && !has_eval_data(config))
    fail("there is no data to score; set grain_eval_files, hf_path or dataset_path");
  config.set("num_epoch", 1, {Layer::kArgument});
  config.derive("reuse_example_batch", 0);
  config.derive("save_quantized_params_path", "");
  if (!flags.is_training_data) {
    settle_data_to_score(config);
  } else if (!reads_examples(config)) {
    config.derive("use_truncation", false);
  }
  return config;
}

// Every process reads the same rows, and so takes the same steps.
void report_tokens(const Config& config, const OpenCheckpoints& opened, Runtime& runtime,
                   BatchSource& data, Split split, const EvalFlags& flags) {
  const Checkpoint checkpoint = checkpoint_to_decode(config, opened);
  Runner runner = scoring_runner(config, checkpoint, runtime);
  log_info("evaluating on {}", runner.description());
  const Evaluation result = evaluate(runner, data, rows_to_score(config, flags));
  if (result.tokens == 0) fail("{}: there is no token to score", cite_data(config, split));

  const double loss = result.total_loss / static_cast<double>(result.tokens);
  if (flags.json) {
    log_result("{}", dump_json({{"loss", loss},
                                {"perplexity", std::exp(loss)},
                                {"tokens", result.tokens},
                                {"unscored_tokens", result.dropped_tokens},
                                {"rows", result.rows}}));
  } else {
    log_result("loss: {:.4f}, perplexity: {:.3f}, over {} tokens in {} rows", loss, std::exp(loss),
               result.tokens, result.rows);
  }
}

void report_pairs(const Config& config, const OpenCheckpoints& opened, Runtime& runtime,
                  BatchSource& data, Split split, const EvalFlags& flags) {
  const PreferenceScores scores =
      score_preferences(config, opened, runtime, data, rows_to_score(config, flags));
  if (scores.rows == 0) fail("{}: there is no answer to score", cite_data(config, split));
  log_result("{}", flags.json ? dump_json(scores.to_json()) : scores.to_string());
}

}  // namespace

int eval_command(const ConfigSources& sources, const EvalFlags& flags) {
  return run_job(sources, Job::kEvaluate, [&](const JobSpec& job, Runtime& runtime) {
    Processes& processes = runtime.processes();
    Config config = settle_for_scoring(job.config, flags);
    for (const char* key : {"use_sft", "use_dpo"}) {
      if (config.flag(key) && config.origin(key).layer == Layer::kCheckpoint)
        log_info(
            "the model is scored as it was trained, with {0}=true; {0}=false scores plain text",
            key);
    }
    const Split split = flags.is_training_data ? Split::kTrain : Split::kEval;
    pin_hub_data(config, {split}, processes);
    const std::optional<Tokenizer> tokenizer = tokenizer_for_data(config);
    const std::unique_ptr<BatchSource> data =
        make_source(data_options(config, split), tokenizer, processes);
    (config.flag("use_dpo") ? report_pairs : report_tokens)(config, job.checkpoints.opened, runtime,
                                                            *data, split, flags);
    return 0;
  });
}

}  // namespace weft
