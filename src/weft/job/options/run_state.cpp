#include "weft/job/options/run_state.h"

#include <algorithm>

#include "weft/config/fine_tuning.h"
#include "weft/config/rampup.h"
#include "weft/config/setting.h"
#include "weft/job/options/data.h"
#include "weft/job/options/model.h"
#include "weft/job/options/optimizer.h"
#include "weft/job/saved_keys.h"
#include "weft/optim/schedule.h"

namespace weft {
namespace {

RunChanges changes_of_keys(const Manifest& saved, const Config& config) {
  RunChanges changes;
  for_each_change(saved.config, config, [&](const Key& key, const std::string& change) {
    if (key.has(KeyTag::kContext)) {
      changes.of_model.push_back(change);
    } else if (key.role == KeyRole::kModel || key.role == KeyRole::kOptimizer ||
               key.name == "use_dpo") {
      changes.of_state.push_back(change);
    } else if (key.role == KeyRole::kData ||
               (key.name == "chat_template" && reads_examples(config))) {
      changes.of_data.push_back(change);
    } else if (key.name != "tokenizer_path" || config.is_set(key.name)) {
      // Unless it is set, that is the checkpoint's copy of the same tokenizer.
      changes.harmless.push_back(change);
    }
  });
  return changes;
}

int64_t rows_before_step(const Config& config, int64_t step) {
  const std::vector<BatchStage> stages = batch_stages(config);
  int64_t rows = 0;
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    rows += std::max<int64_t>(0, step - stage->first_step) * stage->rows;
    step = std::min(step, stage->first_step);
  }
  return rows * config.integer("gradient_accumulation_steps");
}

double backup_interval(const Config& config, const std::string& unit) {
  const std::string key = "multi_tier_checkpointing_backup_interval_" + unit;
  return config.flag("enable_multi_tier_checkpointing") ? setting<double>(config, key).value : 0;
}

}  // namespace

StartingPoint starting_point(const Config& config, const JobCheckpoints& found) {
  return {.opened = found.opened,
          .checkpoint_dir = config.text("checkpoint_dir"),
          .own = found.own,
          .resumed = found.resumed,
          .weights = setting<std::string>(config, kWeightsKey),
          .full_state = setting<std::string>(config, kFullStateKey),
          .adapter = {adapter_path(config), config.cite(kAdapterKey), config.is_set(kAdapterKey)},
          .model = model_options(config)};
}

RunStateOptions run_state_options(const Config& config) {
  const double backup_minutes = backup_interval(config, "minutes");
  // An interval between backups is the user's own choice of the period by the clock.
  const bool has_clock = backup_minutes <= 0 || config.is_set("checkpoint_period_minutes");
  const char* keep = "max_num_checkpoints_to_keep";
  return {
      .saves = config.flag("enable_checkpointing"),
      .output_directory = config.text("base_output_directory"),
      .period = config.integer("checkpoint_period"),
      .period_minutes = has_clock ? config.real("checkpoint_period_minutes") : 0,
      .saves_first_step = config.flag("save_checkpoint_on_start"),
      .in_background = config.flag("async_checkpointing"),
      .keep = config.is_null(keep) ? std::nullopt : std::optional(config.integer(keep)),
      .keeps_best = config.flag("keep_best_checkpoint"),
      .local = local_checkpoints(config),
      .local_period = config.integer("local_checkpoint_period"),
      .backup_minutes = backup_minutes,
      .backup_steps = backup_interval(config, "steps"),
      .saved_keys = config_to_save(config),
      .resume = {
          .changes_since =
              [config](const Manifest& saved) { return changes_of_keys(saved, config); },
          .saved_data =
              [config](const Manifest& saved) { return saved_data_options(config, saved.config); },
          .rows_before = [config](int64_t step) { return rows_before_step(config, step); },
          .run_name = config.text("run_name"),
          .cited_data = cite_data(config, Split::kTrain),
          .cited_tokenizer = config.cite("tokenizer_path")}};
}

EndOfDataOptions end_of_data_options(const Config& config) {
  const char* schedule = "learning_rate_schedule_steps";
  return {.steps = config.integer("steps"),
          .epochs = config.integer("num_epoch"),
          .warmup_steps = schedule_options(config).warmup_steps,
          .steps_follow_data = config.flag("steps_from_data"),
          .may_end_in_warmup = config.text("dataset_type") == "c4_mlperf",
          .cited_data = cite_data(config, Split::kTrain),
          .cited_schedule = config.cite(config.is_set(schedule) ? schedule : "steps"),
          .cited_example_length = reads_examples(config) ? config.cite("max_target_length") : ""};
}

}  // namespace weft
