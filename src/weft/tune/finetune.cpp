#include "weft/tune/finetune.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/file.h"
#include "weft/io/locations.h"
#include "weft/job/model_argument.h"
#include "weft/job/options/data.h"
#include "weft/job/options/tokenizer.h"
#include "weft/job/saved_keys.h"
#include "weft/job/training.h"
#include "weft/plan/hardware_peaks.h"
#include "weft/tune/narration.h"
#include "weft/tune/recipe.h"
#include "weft/tune/summary.h"
#include "weft/tune/task.h"

namespace weft::tune {
namespace {

void choose_folder(const Request& request, const std::string& model, Choices& choices) {
  const Config& given = choices.given();
  for (const char* key : {"run_name", "base_output_directory"}) {
    if (given.origin(key).is_changed)
      fail("{}: name the run's folder with -o instead", given.cite(key));
  }
  if (!given.flag("enable_checkpointing"))
    fail("{} would throw the tuned model away; remove it", given.cite("enable_checkpointing"));
  const std::string folder = absolute_path(request.folder);
  if (is_file(folder) || is_peft_adapter(folder) || is_file(join_path(folder, kModelConfigFile)) ||
      is_file(join_path(folder, kManifestFile)) || lies_within(model, folder))
    fail("{} holds a model or is a file; name a new folder with -o", request.folder);
  constexpr auto kHidden = Choices::Shown::kNo;
  choices.offer("base_output_directory", parent_of(folder), kHidden);
  choices.offer("run_name", base_name(folder), kHidden);
}

bool fits_in_memory(const JobSpec& spec, Processes& processes) {
  const Runtime runtime = open_runtime(spec, processes);
  Backend& backend = runtime.backend();
  const StepPrograms programs(spec.step.value(), backend.target(spec.step->compile));
  return processes.minimum(
             TrainingPlan(programs, backend, runtime.available_bytes()).fits() ? 1 : 0) == 1;
}

// If nothing fits, the last try is left for training to refuse with its advice.
JobSpec resolve_new_run(Choices& choices, const DataFacts& data, Processes& processes) {
  choices.offer("save_checkpoint_on_start", false, Choices::Shown::kNo);
  choices.offer("max_num_checkpoints_to_keep", 1, Choices::Shown::kNo);
  Recipe recipe(choices, data);
  for (int64_t devices = processes.size();;) {
    recipe.offer(devices);
    JobSpec spec = resolve_job(choices.sources(), Job::kTrain, processes);
    const int64_t found = spec.config.integer("num_target_devices");
    if (std::exchange(devices, found) == found &&
        (fits_in_memory(spec, processes) || !recipe.economize(spec.config)))
      return spec;
  }
}

// A run that had no step left to train would have taken them in silence.
void refuse_idle_changes(const JobSpec& spec, const Choices& choices, const Request& request) {
  const Manifest& saved = spec.checkpoints.resumed.value();
  if (saved_steps(spec.config.text("checkpoint_dir")).back() > saved.step) return;
  for_each_change(saved.config, spec.config, [&](const Key& key, const std::string& change) {
    if (choices.given().is_set(key.name) && !key.name.starts_with("load_"))
      fail("{} is finished, and {}. Name a new folder with -o, or raise num_epoch to go on",
           request.folder, change);
  });
}

bool talks(const Config& config) {
  const std::optional<Tokenizer> tokenizer = tokenizer_for_data(config);
  return reads_examples(config) && tokenizer &&
         find_chat_template(chat_options(config), *tokenizer);
}

int train_with_narration(const JobSpec& spec, const Stopwatch& since_launch, Processes& processes) {
  Runtime runtime = open_runtime(spec, processes);
  HardwarePeaks peaks = plan::hardware_peaks(spec.config, runtime.backend(), spec.devices);
  peaks.since_launch = since_launch;
  const ProgressLog progress(spec.config);
  return processes.guard([&] { return train(spec, runtime, peaks); });
}

}  // namespace

int finetune(ConfigSources given, const Request& request, Processes& processes) {
  const Stopwatch since_launch;
  if (format_by_name(request.model) && !is_directory(request.model))
    fail("{} looks like data, and the model comes first: weft finetune MODEL DATA", request.model);
  const std::string model = use_model(request.model, given);
  Choices choices(given);
  choose_folder(request, model, choices);
  choose_source(request.data, choices);
  choose_task(choices);

  const std::optional<Checkpoint> earlier =
      OpenCheckpoints().newest_in(join_path(request.folder, "checkpoints"));
  std::optional<DataFacts> data;
  if (earlier) {
    if (!earlier->manifest())
      fail("{} holds another program's run; name a new folder with -o", request.folder);
    log_info("{} holds a run, which goes on. For a new one, name another folder with -o.",
             request.folder);
    keep_recipe(earlier->config(), choices);
  } else {
    data = choose_validation(choices);
  }
  const JobSpec spec = data ? resolve_new_run(choices, *data, processes)
                            : resolve_job(choices.sources(), Job::kTrain, processes);
  announce(request, spec, data, choices.shown());
  // The tokenizer may be in a checkpoint that training replaces.
  const bool chats = talks(spec.config);
  const int signal = train_with_narration(spec, since_launch, processes);
  if (signal != 0) {
    log_info("The run is saved, and the same command goes on with it.");
    return signal;
  }
  if (!data) refuse_idle_changes(spec, choices, request);
  Json summary = summarize(spec, choices.sources(), processes);
  summary["chats"] = chats;
  summary["keys"] = choices.shown();
  if (processes.rank() == 0)
    replace_file(join_path(request.folder, kSummaryFile), dump_json(summary, 2) + '\n');
  conclude(request, summary, since_launch.seconds());
  return 0;
}

}  // namespace weft::tune
