#include "weft/job/evaluation.h"

#include "weft/base/brief_log.h"
#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/decode/generate.h"
#include "weft/job/decoding.h"
#include "weft/job/options/data.h"
#include "weft/job/options/decoding.h"
#include "weft/job/same_files.h"

namespace weft {
namespace {

// Only the weights decide a greedy answer, whatever the keys and generation_config.json say.
std::unique_ptr<LoadedModel> load_for_answers(const Config& config, const OpenCheckpoints& opened,
                                              Runtime& runtime) {
  JobSpec spec = {.job = Job::kEvaluate, .config = config, .checkpoints = {opened}};
  spec.config.derive("use_generation_config", false);
  DecodeOptions& options =
      spec.decoding.emplace(decode_options(config, runtime.backend().target()));
  options.scheduler.speculation = {};
  options.request.system_prompt.clear();
  RunnerOptions& runner = options.runner;
  runner.draft_tokens = runner.prediction_layers = 0;
  runner.pages = runner.window_pages = std::nullopt;
  runner.most_request_pages = RunnerOptions().most_request_pages;
  // A run's rows were fitted to its training data, and a held-out example may be longer.
  runner.max_length = std::max(
      runner.max_length, std::min(config.integer("base_context_length"), 2 * runner.max_length));
  // Four bits of the LM head take longer to make than they save on a few short answers.
  runner.screens_head &= config.is_set("screen_lm_head");
  return load_model(spec, runtime, kOfflineBatchSlots);
}

void score_answers(LoadedModel& model, std::span<const Prompt> prompts, int64_t samples,
                   ModelScores& scores) {
  const auto kept = std::min(prompts.size(), static_cast<size_t>(samples));
  const GenerationOptions options = {.sampling = Sampling(),
                                     .stops = Strings(),
                                     .gives_up_on_mismatch = true,
                                     .kept_answers = kept};
  int64_t too_long = 0;
  generate(model, prompts, options, [&](size_t index, const Answer& answer) {
    const std::string& reference = prompts[index].reference.value();
    ++scores.answers;
    scores.exact_answers += answer.matches(reference) ? 1 : 0;
    too_long += answer.ending == Ending::kFailed ? 1 : 0;
    if (index < kept)
      scores.samples.push_back({prompts[index].last_words(), answer.text, reference});
  });
  if (too_long > 0) {
    log_warning(
        "{} prompt(s) leave no room for an answer, and count as wrong; raise max_target_length",
        too_long);
  }
}

ModelScores score_loaded(const Config& config, const OpenCheckpoints& opened, Runtime& runtime,
                         const ScoringRequest& request) {
  const DataOptions options = data_options(config, request.split);
  const bool has_preferences = config.flag("use_dpo");
  const std::unique_ptr<BatchSource> data =
      has_preferences ? nullptr
                      : make_source(options, tokenizer_for_data(config), runtime.processes());
  ModelScores scores;
  const auto score_tokens = [&](Runner& runner) {
    if (data) scores.tokens = evaluate(runner, *data, request.rows);
    if (data && scores.tokens.tokens == 0)
      fail("{}: there is no token to score", cite_data(config, request.split));
  };
  if (!answered_prompts(options, request.answers == 0 ? 0 : 1).empty()) {
    const std::unique_ptr<LoadedModel> model = load_for_answers(config, opened, runtime);
    score_tokens(model->runner);
    const int64_t scored =
        data && request.rows > 0 ? scores.tokens.sequences : std::numeric_limits<int64_t>::max();
    score_answers(*model, answered_prompts(options, request.answers.value_or(scored)),
                  request.samples, scores);
  } else if (data) {
    Runner runner = scoring_runner(config, checkpoint_to_decode(config, opened), runtime);
    log_detail("evaluating on {}", runner.description());
    score_tokens(runner);
  }
  return scores;
}

}  // namespace

Config settle_for_scoring(Config config, Split split, Processes& processes) {
  if (!config.is_set("dataset_type") && !has_train_data(config) && !has_eval_data(config))
    fail("there is no data to score; name it after the model, or set grain_eval_files or hf_path");
  config.set("num_epoch", 1, {Layer::kArgument});
  config.derive("reuse_example_batch", 0);
  config.derive("save_quantized_params_path", "");
  if (split == Split::kEval) {
    settle_data_to_score(config);
  } else if (!reads_examples(config)) {
    config.derive("use_truncation", false);
  }
  pin_hub_data(config, {split}, processes);
  return config;
}

ModelScores score_model(const Config& config, const OpenCheckpoints& opened, Runtime& runtime,
                        const ScoringRequest& request) {
  ModelScores scores = score_loaded(settle_for_scoring(config, request.split, runtime.processes()),
                                    opened, runtime, request);
  runtime.remove_weights("model");
  return scores;
}

}  // namespace weft
