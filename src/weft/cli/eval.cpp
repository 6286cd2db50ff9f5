#include <cmath>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/config/fine_tuning.h"
#include "weft/decode/evaluate.h"
#include "weft/io/json.h"
#include "weft/job/data_argument.h"
#include "weft/job/decoding.h"
#include "weft/job/evaluation.h"
#include "weft/job/options/data.h"
#include "weft/job/preference_scores.h"

namespace weft {
namespace {

int64_t rows_to_score(const Config& config, const EvalFlags& flags) {
  if (flags.rows > 0) return flags.rows;
  const int64_t least_steps = config.text("dataset_type") == "synthetic" ? 1 : 0;
  return std::max(least_steps, config.integer("eval_steps")) *
         config.integer("micro_batch_size_to_eval_on");
}

void report_tokens(const Config& config, const OpenCheckpoints& opened, Runtime& runtime,
                   Split split, const EvalFlags& flags) {
  const ModelScores scores =
      score_model(config, opened, runtime,
                  {.split = split, .rows = rows_to_score(config, flags), .answers = flags.answers});
  const Evaluation& result = scores.tokens;
  if (flags.json) {
    Json all = {{"loss", result.loss()},
                {"perplexity", std::exp(result.loss())},
                {"token_accuracy", result.accuracy()},
                {"tokens", result.tokens},
                {"unscored_tokens", result.dropped_tokens},
                {"rows", result.rows}};
    if (scores.answers > 0)
      all.update({{"exact_match", scores.exact_match()}, {"answers", scores.answers}});
    log_result("{}", dump_json(all));
    return;
  }
  log_result("loss: {:.4f}, perplexity: {:.3f}, over {} tokens in {} rows", result.loss(),
             std::exp(result.loss()), result.tokens, result.rows);
  log_result("token accuracy: {:.1f}%", 100 * result.accuracy());
  if (scores.answers > 0) {
    log_result("exact match: {:.1f}%, {} of {} answers", 100 * scores.exact_match(),
               scores.exact_answers, scores.answers);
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

int eval_command(ConfigSources sources, const EvalFlags& flags) {
  const Split split = flags.is_training_data ? Split::kTrain : Split::kEval;
  const Strings chosen =
      flags.data.empty() ? Strings() : use_data_to_score(flags.data, split, sources);
  return run_job(sources, Job::kEvaluate, [&](const JobSpec& job, Runtime& runtime) {
    Processes& processes = runtime.processes();
    const Config config = settle_for_scoring(job.config, split, processes);
    if (!chosen.empty()) log_info("{} is read with:\n  {}", flags.data, join(chosen, " "));
    for (const char* key : {"use_sft", "use_dpo"}) {
      if (config.flag(key) && config.origin(key).layer == Layer::kCheckpoint)
        log_info(
            "the model is scored as it was trained, with {0}=true; {0}=false scores plain text",
            key);
    }
    if (!config.flag("use_dpo")) {
      report_tokens(config, job.checkpoints.opened, runtime, split, flags);
      return 0;
    }
    if (flags.answers) fail("--answers is for exact match, which preferences do not have");
    const std::optional<Tokenizer> tokenizer = tokenizer_for_data(config);
    const std::unique_ptr<BatchSource> data =
        make_source(data_options(config, split), tokenizer, processes);
    report_pairs(config, job.checkpoints.opened, runtime, *data, split, flags);
    return 0;
  });
}

}  // namespace weft
