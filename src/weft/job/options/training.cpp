#include "weft/job/options/training.h"

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/config/describe.h"
#include "weft/config/key_table.h"
#include "weft/config/rampup.h"
#include "weft/io/paths.h"
#include "weft/job/options/data.h"
#include "weft/job/options/run_state.h"

namespace weft {
namespace {

LoopOptions loop_options(const Config& config) {
  const bool follows_data = config.flag("steps_from_data");
  LoopOptions loop = {
      .step_limit = follows_data ? std::numeric_limits<int32_t>::max() : config.integer("steps"),
      .pads_after_data = config.flag("generate_padding_batch_train") && !follows_data,
      .saves_at_end = config.flag("save_checkpoint_on_completion"),
      .aborts_on_nan = config.flag("abort_on_nan_loss"),
      .aborts_on_infinity = config.flag("abort_on_inf_loss"),
      .goodput_period = std::max<int64_t>(1, config.integer("log_period")),
      .end_of_data = end_of_data_options(config),
      // An interval that the user fitted to the steps is left as it is.
      .evaluation = {.interval = config.integer("eval_interval"),
                     .start_step = config.integer("eval_start_step"),
                     .follows_last_step = !config.is_set("eval_interval") || follows_data ||
                                          config.flag("keep_best_checkpoint"),
                     .target_loss = config.real("target_eval_loss"),
                     .cited_data = cite_data(config, Split::kEval),
                     .cited_length = config.cite("max_target_length")}};
  for (const BatchStage& stage : batch_stages(config)) loop.rows[stage.first_step] = stage.rows;
  if (config.integer("eval_steps") > 0 || config.text("dataset_type") == "synthetic")
    loop.evaluation.batches = std::max<int64_t>(1, config.integer("eval_steps"));
  return loop;
}

}  // namespace

ProfilerOptions profiler_options(const Config& config) {
  if (config.text("profiler").empty()) return {};
  const int64_t skipped = config.integer("skip_first_n_steps_for_profiler");
  if (skipped < 0) fail("{}: write 0 or more", config.cite("skip_first_n_steps_for_profiler"));
  if (config.integer("profiler_steps") < 1)
    fail("{}: write 1 or more", config.cite("profiler_steps"));
  return {{std::min(skipped, config.integer("steps")), config.integer("profiler_steps"),
           config.integer("profile_periodically_period")},
          config.text("profiler") == "nsys",
          config.flag("upload_all_profiler_results"),
          config.text("tensorboard_dir")};
}

TrainOptions train_options(const Config& config) {
  if (config.flag("keep_best_checkpoint") && config.integer("eval_interval") <= 0)
    fail(
        "{} needs evaluation; set validation_fraction or grain_eval_files, and leave eval_interval "
        "on",
        config.cite("keep_best_checkpoint"));
  return {data_options(config, Split::kTrain),
          config.integer("eval_interval") > 0 ? std::optional(data_options(config, Split::kEval))
                                              : std::nullopt,
          loop_options(config), run_state_options(config), profiler_options(config)};
}

ReporterOptions reporter_options(const Config& config, const std::string& metrics_file_run,
                                 bool writes) {
  const std::string& name = config.text("run_name");
  ReporterOptions options = {.run_name = name,
                             .steps = config.integer("steps"),
                             .steps_are_estimated = config.flag("steps_from_data"),
                             .rampup_end_step = config.integer("rampup_end_step"),
                             .may_resume = config.flag("enable_checkpointing")};
  if (!writes) return options;
  std::string folder = join_path(config.text("base_output_directory"), name);
  std::string tensorboard = config.text("tensorboard_dir");
  SinkOptions& sinks = options.sinks = {config.text("metrics_file"), metrics_file_run,
                                        !config.text("load_full_state_path").empty(),
                                        config.text("metrics_dir"), config.integer("log_period")};
  if (!options.may_resume && !saved_steps(config.text("checkpoint_dir")).empty()) {
    const std::string trial = free_name_beside(join_path(folder, "trial"));
    log_info("{} has checkpoints and this trial saves none, so its metrics go to {}", folder,
             trial);
    folder = trial;
    tensorboard = join_path(trial, "tensorboard");
    sinks.folder = join_path(trial, "metrics");
    if (metrics_file_run == name) {
      sinks.file = join_path(trial, base_name(sinks.file));
      sinks.last_writer.clear();
    }
  }
  if (!config.flag("gcs_metrics")) sinks.folder.clear();
  if (config.flag("save_config_to_gcs")) {
    options.config_path = join_path(folder, "config.yml");
    options.config_text = config_file_text(config);
  }
  if (!config.flag("enable_tensorboard")) return options;
  const bool is_path = name.starts_with('/') || contains(split(name, '/'), "..");
  options.events_folder = join_path(tensorboard, is_path ? "run" : name);
  options.texts["libtpu_init_args"] = environment_variable("LIBTPU_INIT_ARGS").value_or("");
  for (const Key& key : all_keys()) options.texts[key.name] = config.display(key.name);
  return options;
}

}  // namespace weft
