#include "weft/job/saved_keys.h"

#include "weft/config/fine_tuning.h"
#include "weft/config/images.h"
#include "weft/config/values.h"
#include "weft/job/options/tokenizer.h"

namespace weft {

Json saved_value(const Checkpoint& checkpoint, const std::string& key) {
  return checkpoint.saved_value(
      key, [&](const Json& value) { return typed_value(*find_key(key), value); });
}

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
  // KTO's loss depends on which rows share a batch, so `weft eval` needs this on any devices.
  if (const char* batch = "micro_batch_size_to_eval_on"; uses_algorithm(config, "kto"))
    saved[batch] = dump_json(config.value(batch));
  return saved;
}

bool starts_prompt_with_bos(const Checkpoint& checkpoint, const Config& config,
                            const Tokenizer& tokenizer) {
  if (checkpoint.kind() == Checkpoint::Kind::kHuggingFace && !config.is_set("add_bos"))
    return tokenizer.prompts_start_with_bos();
  return framing_for(tokenizer_options(config).framing, tokenizer, false).bos.has_value();
}

}  // namespace weft
