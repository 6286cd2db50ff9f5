#include "weft/config/support.h"

#include <algorithm>

#include "weft/base/brief_log.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/config/foreign_names.h"
#include "weft/config/images.h"
#include "weft/config/key_table.h"

namespace weft {
namespace {

// By a preset or a checkpoint, and so by the model's name.
bool is_supplied(const Config& config, const Key& key) {
  const Layer layer = config.origin(key.name).layer;
  return layer == Layer::kPreset || layer == Layer::kCheckpoint;
}

// A preset runs without its sound, and without its images unless it is asked to read them. So
// do the checkpoints that were saved under it.
bool is_left_out(const Config& config, const Key& key) {
  return is_supplied(config, key) &&
         (key.has(KeyTag::kImages) ? !reads_images(config) : key.has(KeyTag::kOtherMedia));
}

// Why the key's value cannot be run, if it cannot.
std::optional<std::string> obstacle(const Config& config, const Key& key) {
  if (is_left_out(config, key)) return std::nullopt;
  if (key.name == "use_multimodal" && config.flag(key.name) && !reads_images(config) &&
      config.text("vision_encoder_block") != "none")
    return "only the vision towers of Gemma 3 and Llama 4 are supported; choose one of those, or "
           "set use_multimodal=false and give no images";
  if (key.kind == KeyKind::kUnsupported && config.origin(key.name).is_changed) {
    if (const ForeignName* foreign = find_foreign_name(key.name))
      return "not supported; " + foreign->advice();
    return fmt::format("not supported yet; leave it at {}. {}", key.default_json, key.help);
  }
  if (key.kind != KeyKind::kSupported || key.choices.empty()) return std::nullopt;
  if (config.is_null(key.name) || contains(key.runnable_choices, config.text(key.name)))
    return std::nullopt;
  return fmt::format("not supported yet; choose one of '{}'", join(key.runnable_choices, "', '"));
}

bool bears_on(const Key& key, Job job) {
  if (job == Job::kConvert) return key.role == KeyRole::kModel;
  if (job == Job::kData) return key.role == KeyRole::kData || key.has(KeyTag::kExamples);
  if (job == Job::kEvaluate) return bears_on(key, Job::kData) || bears_on(key, Job::kDecode);
  if (job == Job::kCompile && key.role == KeyRole::kData) return false;
  if (key.role == KeyRole::kGeneral || key.role == KeyRole::kModel) return true;
  return (key.role == KeyRole::kDecode) == (job == Job::kDecode);
}

}  // namespace

bool is_model_supported(const Config& config) {
  return std::none_of(all_keys().begin(), all_keys().end(), [&](const Key& key) {
    return key.role == KeyRole::kModel && obstacle(config, key);
  });
}

Strings unsupported_keys(const Config& config, Job job) {
  Strings reasons;
  Strings of_preset;
  for (const Key& key : all_keys()) {
    const std::optional<std::string> reason = obstacle(config, key);
    if (!reason) continue;
    // Whoever types batch_size= means this job, and not MaxText's reinforcement learning.
    const bool is_borrowed =
        config.origin(key.name).layer == Layer::kArgument && find_foreign_name(key.name) != nullptr;
    if (!is_borrowed && !bears_on(key, job)) continue;
    if (config.origin(key.name).layer == Layer::kPreset && key.role == KeyRole::kModel) {
      of_preset.push_back(key.name + '=' + excerpt(config.display(key.name)));
    } else {
      const bool is_presets = config.origin(key.name).layer == Layer::kPreset;
      reasons.push_back(fmt::format(
          "{}: {}{}", config.cite(key.name), *reason,
          is_presets ? ". To change a preset's key, add override_model_config=true" : ""));
    }
  }
  if (!of_preset.empty()) {
    reasons.push_back(fmt::format(
        "{}: not supported yet, since it needs {}; choose a model that docs/models.md lists",
        config.cite("model_name"), join(of_preset, ", ")));
  }
  return reasons;
}

void refuse_unsupported(const Config& config, Job job) {
  Problems problems;
  for (const std::string& reason : unsupported_keys(config, job)) problems.add("{}", reason);
  problems.raise_if_any("Weft cannot run this configuration");
}

void log_config(const Config& config) {
  Strings hints;
  std::map<std::string, Strings> differences;  // By what Weft does instead.
  Strings changed;
  bool is_text_only = false;
  for (const Key& key : all_keys()) {
    if (!config.origin(key.name).is_changed) continue;
    if (is_left_out(config, key)) {
      is_text_only |= config.origin(key.name).layer == Layer::kPreset;
    } else if (key.kind == KeyKind::kHint) {
      (key.help.empty() ? hints : differences[key.help]).push_back(key.name);
    } else if (!is_supplied(config, key)) {
      const std::string value = config.display(key.name);
      changed.push_back(key.name + '=' + (value.starts_with('[') ? excerpt(value) : value));
    }
  }
  if (config.flag("log_config") && !changed.empty()) log_detail("config: {}", join(changed, " "));
  if (is_text_only) log_info("model_name={} runs as its text model", config.text("model_name"));
  if (!hints.empty()) log_info("hints with no effect on results: {}", join(hints, ", "));
  for (const auto& [instead, keys] : differences)
    log_info("{}: no effect, unlike in MaxText. {}", join(keys, ", "), instead);
  for (const std::string& warning : config.warnings()) log_warning("{}", warning);
}

}  // namespace weft
