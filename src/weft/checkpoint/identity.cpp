#include "weft/checkpoint/identity.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/function_ref.h"
#include "weft/base/log.h"
#include "weft/chat/configured.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/values.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub.h"
#include "weft/io/remote/hub_cache.h"
#include "weft/models/options.h"
#include "weft/tokenizer/configured.h"

namespace weft {
namespace {

bool has_other_tokenizer(const Manifest& manifest, const std::optional<Tokenizer>& tokenizer) {
  return tokenizer && !manifest.tokenizer_checksum.empty() &&
         manifest.tokenizer_checksum != to_hex(checksum(tokenizer->file_contents()));
}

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

bool is_on_the_hub(const std::string& path) {
  try {
    return path.starts_with("hf://") && fetch_from(path, kModelConfigFile);
  } catch (const Error&) {
    return false;
  }
}

std::optional<Checkpoint> own_checkpoint_for(const Config& config, Job job) {
  const bool looks =
      job == Job::kTrain || (job == Job::kCompile && !is_remote(config.text("checkpoint_dir")));
  return looks ? own_checkpoint(config) : std::nullopt;
}

}  // namespace

// A key that was not saved had the default of some version.
void for_each_change(const std::map<std::string, std::string>& saved, const Config& config,
                     FunctionRef<void(const Key&, const std::string&)> visit) {
  for (const Key& key : all_keys()) {
    if (key.kind != KeyKind::kSupported || key.is_secret()) continue;
    const auto found = saved.find(key.name);
    // Presets and imports set these, to no effect, for runs that were saved before they were read.
    const bool is_idle = key.section == kImagesSection
                             ? !reads_images(config)
                             : key.name == "step_as_transformers" && !is_fine_tuning(config);
    if (found == saved.end() && (is_idle || !config.origin(key.name).is_changed)) continue;
    const Json before = parse_json(found == saved.end() ? key.default_json : found->second);
    if (before == config.value(key.name)) continue;
    visit(key, fmt::format("{} was {} and is now {}", key.name, excerpt(format_value(before)),
                           excerpt(config.display(key.name))));
  }
}

std::map<std::string, std::string> config_to_save(const Config& config) {
  std::map<std::string, std::string> saved;
  for (const Key& key : all_keys()) {
    if (key.kind == KeyKind::kSupported && !key.is_secret())
      saved[key.name] = dump_json(config.value(key.name));
  }
  return saved;
}

std::optional<Checkpoint> own_checkpoint(const Config& config) {
  const std::string& directory = config.text("checkpoint_dir");
  if (!config.flag("enable_checkpointing")) return std::nullopt;
  const std::vector<int64_t> steps = saved_steps(directory);
  if (steps.empty()) return std::nullopt;
  return Checkpoint(join_path(directory, std::to_string(steps.back())));
}

std::optional<Manifest> resumed_manifest(const Config& config, Job job) {
  if (const std::optional<Checkpoint> own = own_checkpoint_for(config, job)) return own->manifest();
  const std::string& other = config.text("load_full_state_path");
  if (other.empty() || (job == Job::kCompile && !is_at_hand(other))) return std::nullopt;
  return Checkpoint(other).manifest();
}

Config load_config_and_token(const ConfigSources& sources) {
  Config config = load_config(sources);
  set_hub_token(config.is_null("hf_access_token") ? "" : config.text("hf_access_token"));
  return config;
}

namespace {

// Plain prompts go on as the model's have been.
void settle_bos(const Checkpoint& checkpoint, Config& config) {
  if (!reads_examples(config) || config.is_set("add_bos")) return;
  if (checkpoint.config().contains("add_bos")) {
    config.derive("add_bos", checkpoint.saved_value("add_bos"));
  } else if (const std::string own = checkpoint.tokenizer_path(); !own.empty()) {
    config.derive("add_bos", Tokenizer::load(own).prompts_start_with_bos());
  }
}

// A restored adapter gives what the keys leave open. A run that has saved no longer needs it.
void settle_adapter(Config& config, Job job) {
  const std::string path = adapter_path(config);
  if (path.empty() || (job == Job::kCompile && !is_at_hand(path))) return;
  const std::optional<Checkpoint> own = own_checkpoint_for(config, job);
  const Adapter adapter = own && own->manifest() && own->manifest()->has_adapters()
                              ? Adapter::of(*own)
                              : Adapter::open(path, ModelOptions::from(config), nullptr);
  for (const auto& [key, value] : {std::pair("lora.lora_rank", Json(adapter.rank)),
                                   {"lora.lora_alpha", Json(adapter.alpha)}}) {
    if (config.value(key) != 0 && config.value(key) != value)
      fail("{}, but the adapter {} has {}; remove the key", config.cite(key), adapter.path,
           dump_json(value));
    config.derive(key, value);
  }
  if (config.text("lora.lora_module_path").empty())
    config.derive("lora.lora_module_path", adapter.owners);
}

Config with_checkpoint_keys(ConfigSources sources, Job job) {
  sources.is_without_devices |= job == Job::kData || job == Job::kConvert;
  Config config = load_config_and_token(sources);
  refuse_unsupported(config, job);
  const std::string path =
      config.text("load_parameters_path") + config.text("load_full_state_path");
  if (path.empty()) return config;
  if (job == Job::kCompile && !is_at_hand(path) && !is_on_the_hub(path)) {
    config.warn(fmt::format("{} is not here, so the model is what the keys alone make it", path));
    return config;
  }
  // A run that has saved no longer needs the checkpoint that it began from.
  const std::optional<Checkpoint> own = own_checkpoint_for(config, job);
  const Checkpoint checkpoint = own && own->manifest()  ? *own
                                : is_peft_adapter(path) ? open_weights(path)
                                                        : Checkpoint(path);
  inherit(checkpoint, job, sources);
  config = load_config(sources);
  refuse_unsupported(config, job);
  if (job != Job::kData) checkpoint.store().check_suits(config);
  settle_bos(checkpoint, config);
  return config;
}

}  // namespace

Config load_job_config(ConfigSources sources, Job job) {
  Config config = with_checkpoint_keys(std::move(sources), job);
  if (job == Job::kData) return config;
  check_keys_are_used(config);
  settle_adapter(config, job);
  if (job == Job::kTrain && reads_examples(config) && !config.text("chat_template_path").empty()) {
    // Checkpoints then hold the template itself.
    config.derive("chat_template", given_chat_template(config));
    config.derive("chat_template_path", "");
  }
  return config;
}

const Manifest& resumable_manifest(const Checkpoint& checkpoint, const Config& config,
                                   const std::string& data_fingerprint,
                                   const std::optional<Tokenizer>& tokenizer) {
  if (!checkpoint.manifest() || checkpoint.manifest()->data_fingerprint.empty()) {
    fail("{} holds only weights; load it with load_parameters_path", checkpoint.path());
  }
  const Manifest& manifest = *checkpoint.manifest();
  Problems problems;
  Strings harmless;
  for_each_change(manifest.config, config, [&](const Key& key, const std::string& change) {
    if (key.role == KeyRole::kModel || key.role == KeyRole::kData ||
        key.role == KeyRole::kOptimizer ||
        (key.name == "chat_template" && reads_examples(config))) {
      problems.add("{}", change);
    } else {
      harmless.push_back(change);
    }
  });
  if (manifest.data_fingerprint != data_fingerprint) {
    problems.add("the training data was {} and is now {} ({})", manifest.data_fingerprint,
                 data_fingerprint, cite_data(config, Split::kTrain));
  }
  if (has_other_tokenizer(manifest, tokenizer)) {
    problems.add("the tokenizer differs from the checkpoint's: {}", config.cite("tokenizer_path"));
  }
  problems.raise_if_any(
      fmt::format("cannot resume from {0}. Undo these changes, or choose a new run_name, with "
                  "load_parameters_path={0} to keep the weights",
                  checkpoint.path()));
  if (!harmless.empty()) log_info("since the checkpoint: {}", join(harmless, "; "));
  return manifest;
}

bool starts_prompt_with_bos(const Checkpoint& checkpoint, const Config& config,
                            const Tokenizer& tokenizer) {
  if (checkpoint.kind() == Checkpoint::Kind::kHuggingFace && !config.is_set("add_bos"))
    return tokenizer.prompts_start_with_bos();
  return configured_framing(config, tokenizer, false).bos.has_value();
}

void warn_of_model_changes(const Checkpoint& checkpoint, const Config& config,
                           const std::optional<Tokenizer>& tokenizer) {
  if (checkpoint.config().empty()) return;
  for_each_change(checkpoint.config(), config, [&](const Key& key, const std::string& change) {
    // A job that reads no images may leave the vision tower out.
    if (key.role == KeyRole::kModel && key.name != "use_multimodal")
      log_warning("the model differs from the checkpoint's: {}", change);
  });
  if (checkpoint.manifest() && has_other_tokenizer(*checkpoint.manifest(), tokenizer)) {
    log_warning("{} is not the tokenizer that the checkpoint was trained with",
                config.cite("tokenizer_path"));
  }
}

}  // namespace weft
