#include "weft/job/job_config.h"

#include "weft/base/error.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/formats/stores.h"
#include "weft/checkpoint/start.h"
#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/values.h"
#include "weft/io/locations.h"
#include "weft/io/remote/hub.h"
#include "weft/job/adapter_settings.h"
#include "weft/job/checkpoints.h"
#include "weft/job/lineage.h"
#include "weft/job/model_match.h"
#include "weft/job/options/model.h"
#include "weft/job/options/tokenizer.h"
#include "weft/job/saved_keys.h"

namespace weft {
namespace {

void inherit(const Checkpoint& checkpoint, Job job, ConfigSources& sources) {
  sources.inherited_from = "the checkpoint " + checkpoint.path();
  for (const auto& [name, value] : checkpoint.config()) {
    const Key* key = find_key(name);
    if (key == nullptr)
      fail("{} sets the unknown key {}; use a newer Weft", checkpoint.path(), excerpt(name));
    const bool suits_decoding =
        (job == Job::kDecode || job == Job::kConvert || job == Job::kEvaluate) &&
        contains({"max_target_length", "add_bos", "dtype"}, name);
    const bool is_template = name == "chat_template" && value != key->default_json;
    if (key->role == KeyRole::kModel || suits_decoding || is_template)
      sources.inherited[name] = value;
  }
  if (const std::string tokenizer = checkpoint.tokenizer_path(); !tokenizer.empty()) {
    sources.inherited["tokenizer_path"] = dump_json(tokenizer);
  }
}

bool was_on(const Manifest& trained, const char* flag) {
  return trained.config.contains(flag) && trained.config.at(flag) == "true";
}

bool was_on_conversations(const Manifest& trained) {
  return was_on(trained, "use_sft") || was_on(trained, "use_dpo");
}

// A model is scored as it was trained, unless the user chose another objective. A conversion has
// no reference to score preferences against.
void inherit_scoring(const Manifest& trained, const Config& config, Job job,
                     ConfigSources& sources) {
  for (const char* objective : {"use_sft", "use_dpo"}) {
    if (config.is_set(objective) && config.flag(objective) != was_on(trained, objective)) return;
  }
  if (job == Job::kConvert && was_on(trained, "use_dpo")) return;
  Strings names = {"train_data_columns", "eval_data_columns", "add_eos"};
  if (was_on_conversations(trained)) {
    names.insert(names.end(),
                 {"use_sft", "sft_train_on_completion_only", "use_chat_template", "use_dpo",
                  "dpo.dpo_beta", "dpo.dpo_label_smoothing", "dpo.max_prompt_length",
                  "train_image_column", "eval_image_column", "image_placeholder", "dpo.algo",
                  "dpo.orpo_lambda", "dpo.kto_desirable_weight", "dpo.kto_undesirable_weight"});
  }
  for (const std::string& name : names) {
    if (trained.config.contains(name)) sources.inherited[name] = trained.config.at(name);
  }
}

// With no data named, a run is scored on what it held out.
void inherit_held_out_data(const Manifest& trained, const Config& config, ConfigSources& sources) {
  const std::string fraction = "validation_fraction";
  if (!trained.config.contains(fraction) || parse_json(trained.config.at(fraction)) == 0 ||
      std::ranges::any_of(kDataKeys, [&](const DataKey& key) { return config.is_set(key.name); }))
    return;
  Strings names = {fraction,      "dataset_type",    "train_split",         "hf_name",
                   "hf_data_dir", "grain_file_type", "ignored_data_columns"};
  for (const DataKey& key : kDataKeys) names.emplace_back(key.name);
  for (const std::string& name : names) {
    if (trained.config.contains(name) && trained.config.at(name) != find_key(name)->default_json)
      sources.inherited[name] = trained.config.at(name);
  }
}

// Of the data that a run was trained on, what it held out is scored.
void inherit_splits(const Manifest& trained, Config& config) {
  const Strings splits = {"train_split", "eval_split", "hf_eval_split", "validation_fraction"};
  if (std::ranges::any_of(splits, [&](const std::string& key) { return config.is_set(key); }))
    return;
  for (const char* data : {"hf_path", "hf_train_files", "grain_train_files"}) {
    const Json saved = trained.config.contains(data) ? parse_json(trained.config.at(data)) : Json();
    if (!config.is_set(data) || config.is_null(data) || !saved.is_string() ||
        absolute_path(saved) != absolute_path(config.text(data)))
      continue;
    for (const std::string& key : splits) {
      if (!trained.config.contains(key) || trained.config.at(key) == find_key(key)->default_json)
        continue;
      Origin origin = {config.origin(data).layer, "the run that is scored"};
      origin.is_changed = true;
      config.set(key, parse_json(trained.config.at(key)), origin);
    }
  }
}

// Plain prompts go on as the model's have been.
void settle_bos(const Checkpoint& checkpoint, Config& config) {
  if (!reads_examples(config) || config.is_set("add_bos")) return;
  if (checkpoint.config().contains("add_bos")) {
    config.derive("add_bos", saved_value(checkpoint, "add_bos"));
  } else if (const std::string own = checkpoint.tokenizer_path(); !own.empty()) {
    config.derive("add_bos", Tokenizer::load(own).prompts_start_with_bos());
  }
}

// An adapter is float32, and rounding could erase its changes.
bool is_all_bfloat16(const Checkpoint& checkpoint, const Config& config) {
  const auto is_saved_as_bfloat16 = [&](const char* key) {
    return checkpoint.config().contains(key) && saved_value(checkpoint, key) == "bfloat16";
  };
  if (!adapter_path(config).empty() || is_peft_adapter(checkpoint.path())) return false;
  if (checkpoint.kind() == Checkpoint::Kind::kHuggingFace)
    return is_saved_as_bfloat16("stored_dtype") && config.strings("float32_tensors").empty();
  return is_saved_as_bfloat16("weight_dtype") || checkpoint.store().is_bfloat16();
}

// A model is served in the precision that it is stored in.
void settle_weight_type(const Checkpoint& checkpoint, Config& config) {
  if (!config.is_set("weight_dtype") && config.text("dtype") == "bfloat16" &&
      is_all_bfloat16(checkpoint, config))
    config.derive("weight_dtype", "bfloat16");
}

// A run's checkpoint already holds the adapter that the run began from.
void drop_spent_adapter(const Checkpoint& checkpoint, bool is_named_run, Config& config) {
  const bool is_spent =
      checkpoint.manifest() && checkpoint.manifest()->has_adapters() &&
      saved_start_path(*checkpoint.manifest(), kAdapterKey) == adapter_path(config);
  if (adapter_path(config).empty() || !(is_named_run || is_spent)) return;
  config.derive(kAdapterKey, "");
  config.derive("lora.enable_lora", false);
}

// The run whose training a job's weights show, if it is Weft's.
std::optional<Manifest> last_training(const Checkpoint& checkpoint, const Config& config,
                                      const OpenCheckpoints& opened) {
  const std::string adapter = adapter_path(config);
  if (adapter.empty())
    return is_peft_adapter(checkpoint.path()) ? std::nullopt : checkpoint.manifest();
  return is_peft_adapter(adapter) ? std::nullopt : opened.at(adapter).manifest();
}

// Some of a Hub model's keys show only in its weights. Whatever else of its folder can be refused
// is refused before they are downloaded. True if the keys may have changed.
bool look_at_weights(const Checkpoint& checkpoint, const Config& config, Job job) {
  if (job == Job::kData || job == Job::kCompile ||
      checkpoint.kind() != Checkpoint::Kind::kHuggingFace ||
      !keys_await_weights(checkpoint.files_path(), checkpoint.config()))
    return false;
  if (job != Job::kConvert && !config.text("tokenizer_path").empty()) {
    const Tokenizer tokenizer = load_tokenizer(tokenizer_options(config));
    if (job == Job::kDecode)
      generation_defaults(tokenizer_options(config), tokenizer).require_supported();
  }
  fetch_weights(checkpoint.files_path());
  return true;
}

Config with_checkpoint_keys(ConfigSources& sources, Job job, const OpenCheckpoints& opened,
                            bool may_download = true) {
  sources.is_without_devices |= job == Job::kData || job == Job::kConvert;
  const ConfigSources given = sources;
  Config config = load_config_and_token(sources);
  if (const std::optional<Manifest> resumed = find_checkpoints(config, job, opened).resumed) {
    sources.resumed = resumed->config;
    config = load_config(sources);
    keep_unscaled_rope(resumed->config, config);
  }
  refuse_unsupported(config, job);
  const bool is_inference = job == Job::kDecode || job == Job::kEvaluate;
  // A run's name may be made of keys that have just changed.
  const JobCheckpoints found = find_checkpoints(config, job, opened);
  const std::optional<Checkpoint> own = is_inference ? named_run(config, opened) : found.own;
  const std::optional<Checkpoint> checkpoint =
      is_inference && own ? own : model_source(config, job, found);
  if (!checkpoint) {
    if (own) config.derive("model_files_path", own->files_path());
    return config;
  }
  const bool is_resumed = !is_inference && own && own->manifest();

  const auto choose_weights = [&] {
    if (is_inference && own) {
      config.derive(kWeightsKey, own->path());
      config.derive(kFullStateKey, "");
    }
    if (is_inference || job == Job::kConvert)
      drop_spent_adapter(*checkpoint, own.has_value(), config);
  };
  choose_weights();
  // A run has its own tokenizer, whatever adapter it began from.
  const std::string adapter = own ? "" : adapter_to_read(config, job);
  const Checkpoint adapted =
      adapter.empty() ? *checkpoint : with_tokenizer_of_adapter(*checkpoint, adapter, opened);
  inherit(adapted, job, sources);
  inherit_lineage(*checkpoint, job, is_resumed || !config.text(kFullStateKey).empty(), opened,
                  sources);
  const std::optional<Manifest> trained = is_inference || job == Job::kConvert
                                              ? last_training(*checkpoint, config, opened)
                                              : std::nullopt;
  if (trained && job != Job::kDecode) inherit_scoring(*trained, config, job, sources);
  if (trained && job == Job::kEvaluate) inherit_held_out_data(*trained, config, sources);
  config = load_config(sources);
  config.derive("model_files_path", checkpoint->files_path());
  if (const double scale = checkpoint->store().query_scale; scale != 1)
    config.derive("imported_query_scale", scale);
  if (trained && was_on_conversations(*trained)) config.derive("tuned_on_conversations", true);
  if (trained && job == Job::kEvaluate) inherit_splits(*trained, config);
  choose_weights();
  keep_unscaled_rope(checkpoint->config(), config);
  refuse_unsupported(config, job);
  // A resume makes stricter checks of its own.
  if (job != Job::kData && !is_resumed) require_same_model(*checkpoint, config);
  if (job != Job::kCompile &&
      (!is_resumed || names_own_run(config.text("checkpoint_dir"), config.text(kFullStateKey))))
    require_own_tokenizer(adapted, config);
  if (job != Job::kData) require_suitable_import(*checkpoint, config);
  if (job == Job::kTrain && !is_resumed) require_same_training(*checkpoint, config);
  settle_bos(adapted, config);
  if (job == Job::kDecode) settle_weight_type(*checkpoint, config);
  if (!may_download || !look_at_weights(*checkpoint, config, job)) return config;
  opened.forget(*checkpoint);
  sources = given;
  return with_checkpoint_keys(sources, job, opened, false);
}

}  // namespace

Config load_config_and_token(const ConfigSources& sources) {
  Config config = load_config(sources);
  set_hub_token(config.text("hf_access_token"));
  return config;
}

Config load_job_config(ConfigSources sources, Job job, const OpenCheckpoints& opened) {
  return load_job_layers(sources, job, opened);
}

Config load_job_layers(ConfigSources& sources, Job job, const OpenCheckpoints& opened) {
  Config config = with_checkpoint_keys(sources, job, opened);
  if (job == Job::kData) return config;
  check_keys_are_used(config);
  settle_adapter(config, job, opened);
  if ((job == Job::kDecode || job == Job::kEvaluate) && config.flag("enable_single_controller"))
    config.warn(config.cite("enable_single_controller") +
                " has no effect, since Weft has no Pathways; start a process on each host");
  if (job == Job::kTrain && reads_examples(config) && !config.text("chat_template_path").empty()) {
    // Checkpoints then hold the template itself.
    config.derive("chat_template", given_chat_template(chat_options(config)));
    config.derive("chat_template_path", "");
  }
  return config;
}

}  // namespace weft
