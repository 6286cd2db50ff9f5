#include "weft/checkpoint/identity.h"

#include "weft/checkpoint/local.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/config/values.h"
#include "weft/io/paths.h"
#include "weft/job/options/tokenizer.h"

namespace weft {

// A key that was not saved had the default of some version.
void for_each_change(const std::map<std::string, std::string>& saved, const Config& config,
                     FunctionRef<void(const Key&, const std::string&)> visit) {
  for (const Key& key : all_keys()) {
    if (key.kind != KeyKind::kSupported || key.is_secret()) continue;
    const auto found = saved.find(key.name);
    // Presets and imports set these, to no effect, for runs that were saved before they were read.
    const bool is_idle = key.has(KeyTag::kImages)
                             ? !reads_images(config)
                             : key.name == "step_as_transformers" && !is_fine_tuning(config);
    if (found == saved.end() && (is_idle || !config.origin(key.name).is_changed)) continue;
    const Json before = parse_json(found == saved.end() ? key.unsaved_json : found->second);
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
  // Such steps hold for this batch, which a resume on other devices changes.
  if (const char* batch = "global_batch_size_to_train_on"; config.flag("steps_from_data"))
    saved[batch] = dump_json(config.value(batch));
  return saved;
}

std::optional<Checkpoint> own_checkpoint(const Config& config) {
  const std::string& directory = config.text("checkpoint_dir");
  if (!config.flag("enable_checkpointing")) return std::nullopt;
  const std::vector<int64_t> steps = saved_steps(directory);
  if (steps.empty()) return std::nullopt;
  return Checkpoint(join_path(directory, std::to_string(steps.back())));
}

std::optional<Checkpoint> own_checkpoint_for(const Config& config, Job job) {
  const bool looks =
      job == Job::kTrain || (job == Job::kCompile && !is_remote(config.text("checkpoint_dir")));
  return looks ? own_checkpoint(config) : std::nullopt;
}

std::optional<Manifest> resumed_manifest(const Config& config, Job job) {
  if (job != Job::kTrain && job != Job::kCompile) return std::nullopt;
  if (const std::optional<Checkpoint> own = own_checkpoint_for(config, job)) return own->manifest();
  if (config.flag("enable_checkpointing")) {
    if (std::optional<Manifest> local = newest_local_manifest(config)) return local;
  }
  const std::string& other = config.text("load_full_state_path");
  if (other.empty() || (job == Job::kCompile && !is_at_hand(other))) return std::nullopt;
  return Checkpoint(other).manifest();
}

bool starts_prompt_with_bos(const Checkpoint& checkpoint, const Config& config,
                            const Tokenizer& tokenizer) {
  if (checkpoint.kind() == Checkpoint::Kind::kHuggingFace && !config.is_set("add_bos"))
    return tokenizer.prompts_start_with_bos();
  return framing_for(tokenizer_options(config).framing, tokenizer, false).bos.has_value();
}

}  // namespace weft
