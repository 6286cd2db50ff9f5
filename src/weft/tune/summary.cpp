#include "weft/tune/summary.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/best.h"
#include "weft/config/fine_tuning.h"
#include "weft/job/evaluation.h"
#include "weft/job/job_config.h"
#include "weft/job/options/data.h"
#include "weft/job/preference_scores.h"

namespace weft::tune {
namespace {

struct Scored {
  Json figures = Json::object();
  std::vector<SampleAnswer> samples;
};

class Examiner {
 public:
  Examiner(const JobSpec& trained, Processes& processes)
      : trained_(trained), processes_(processes) {}

  Scored score(const ConfigSources& sources, bool is_tuned) const {
    constexpr int64_t kAnswers = 100;
    constexpr int64_t kSamples = 2;
    const OpenCheckpoints opened;
    JobSpec spec = trained_;
    // Without validation data there are no figures, and the samples are of training's prompts.
    const bool validates = trained_.config.integer("eval_interval") > 0;
    const Split split = validates ? Split::kEval : Split::kTrain;
    const Config& config = spec.config =
        settle_for_scoring(load_job_config(sources, Job::kEvaluate, opened), split, processes_);
    const bool has_preferences = config.flag("use_dpo");
    const int64_t rows = !validates ? 1
                                    : std::max<int64_t>(0, config.integer("eval_steps")) *
                                          config.integer("micro_batch_size_to_eval_on");
    Runtime runtime = open_runtime(spec, processes_);
    ModelScores scores =
        score_model(config, opened, runtime,
                    {split, rows, validates && !has_preferences ? kAnswers : kSamples, kSamples});
    Scored scored = {.samples = std::move(scores.samples)};
    if (!validates) return scored;
    if (has_preferences) {
      const std::unique_ptr<BatchSource> data =
          make_source(data_options(config, split), tokenizer_for_data(config), processes_);
      scored.figures = score_preferences(config, opened, runtime, *data, rows, is_tuned).means;
      return scored;
    }
    scored.figures = {{"loss", scores.tokens.loss()}, {"token_accuracy", scores.tokens.accuracy()}};
    if (scores.answers > 0) scored.figures["exact_match"] = scores.exact_match();
    return scored;
  }

 private:
  const JobSpec& trained_;
  Processes& processes_;
};

// Every process finds the same checkpoints, since they have all finished saving.
Json describe_run(const Config& config) {
  const std::string& directory = config.text("checkpoint_dir");
  const std::vector<int64_t> steps = saved_steps(directory);
  if (steps.empty()) fail("the run saved no checkpoint; leave save_checkpoint_on_completion on");
  const std::optional<int64_t> best = best_step(directory, steps);
  return {{"version", 1}, {"step", best.value_or(steps.back())}, {"is_best", best.has_value()}};
}

}  // namespace

Json summarize(const JobSpec& trained, const ConfigSources& sources, Processes& processes) {
  const Config& config = trained.config;
  Json summary = describe_run(config);
  // With its keys, a run's name means its own weights, unless it is said to save none.
  ConfigSources tuned = sources;
  tuned.processes = trained.sources.processes;
  tuned.accelerators = trained.sources.accelerators;
  tuned.slices = trained.sources.slices;
  ConfigSources base = tuned;
  base.arguments.emplace_back("enable_checkpointing=false");
  if (adapter_path(config).empty()) base.arguments.emplace_back("lora.enable_lora=false");

  const Examiner examiner(trained, processes);
  Scored before;
  Scored after;
  try {
    before = examiner.score(base, false);
    after = examiner.score(tuned, true);
  } catch (const Error& error) {
    // A model that only QLoRA could fit may be too large to decode with.
    if (processes.size() > 1) throw;
    log_warning("the tuned model is saved, but cannot be scored here: {}", error.what());
  }
  summary["before"] = before.figures;
  summary["after"] = after.figures;
  Json& samples = summary["samples"] = Json::array();
  for (size_t i = 0; i < std::min(before.samples.size(), after.samples.size()); ++i) {
    samples.push_back({{"prompt", after.samples[i].prompt},
                       {"before", before.samples[i].generated},
                       {"after", after.samples[i].generated},
                       {"reference", after.samples[i].reference}});
  }
  return summary;
}

}  // namespace weft::tune
