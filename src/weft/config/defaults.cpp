#include "weft/config/layers.h"

#include <algorithm>

#include "weft/config/builtin.h"
#include "weft/config/data_keys.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/settings.h"
#include "weft/config/values.h"

namespace weft {
namespace {

void offer(const std::string& name, Json value, Origin origin, Settings& settings) {
  if (is_open(name, settings)) settings[name] = {std::move(value), std::move(origin)};
}

bool is_changed(const std::string& name, const Settings& settings) {
  return !is_a_default(*find_key(name), peek(name, settings));
}

// Those whose defaults depend on the job, the data or Weft's version. A run that goes on under
// another objective takes that one's defaults.
Strings keys_that_a_run_keeps(const std::map<std::string, std::string>& saved,
                              const Settings& settings) {
  Strings names = {kAdapterShapeKeys.begin(), kAdapterShapeKeys.end()};
  names.insert(names.end(), {"lora.enable_lora", "keep_best_checkpoint"});
  for (const char* objective : {"use_sft", "use_dpo"}) {
    const bool was = saved.contains(objective) && saved.at(objective) == "true";
    if (peek(objective, settings) != Json(was)) return names;
  }
  names.insert(names.end(), {"learning_rate", "gradient_clipping_threshold",
                             "per_device_batch_size", "max_target_length", "num_epoch", "packing",
                             "use_truncation", "sft_train_on_completion_only"});
  if (is_open("steps", settings)) {
    names.insert(names.end(), {"steps", "learning_rate_schedule_steps"});
    if (is_open("learning_rate_schedule_steps", settings)) names.emplace_back("steps_from_data");
  }
  if (std::ranges::all_of(kDataKeys,
                          [&](const DataKey& key) { return is_open(key.name, settings); }))
    names.emplace_back("dataset_type");
  return names;
}

void keep_resumed(const std::map<std::string, std::string>& saved, Settings& settings) {
  if (saved.empty()) return;
  const Strings kept = keys_that_a_run_keeps(saved, settings);
  for (const Key& key : all_keys()) {
    const std::string& then = saved.contains(key.name) ? saved.at(key.name) : key.unsaved_json;
    // A run does not take up what a new key does by default.
    if (contains(kept, key.name) || (then == key.unsaved_json && then != key.default_json))
      offer(key.name, parse_json(then), {Layer::kCheckpoint, "the run that is resumed"}, settings);
  }
}

void add_fine_tuning(Settings& settings) {
  for (const std::string& name : adapter_keys()) {
    if (is_changed(name, settings))
      offer("lora.enable_lora", true, {Layer::kDefault, "implied by " + name}, settings);
  }
  // A condition is a flag, or key=text.
  const auto holds = [&](const std::string& condition) {
    const Strings parts = split(condition, '=');
    return peek(parts[0], settings) == (parts.size() == 1 ? Json(true) : Json(parts[1]));
  };
  // The last row that applies wins.
  const std::vector<TableRow> rows = builtin_table("fine_tuning.tsv");
  for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
    const Strings flags = split(row->at("when"), ' ');
    if (std::ranges::all_of(flags, holds))
      offer(row->at("key"), parse_json(row->at("value")),
            {Layer::kDefault, "the default with " + join(flags, " and ")}, settings);
  }
}

// MaxText's vllm_decode reads its checkpoint only with this key. Unlike its decode, it always
// samples, and by the keys alone.
void add_vllm_decode(Settings& settings) {
  if (!is_changed("vllm_hf_overrides", settings)) return;
  const Origin origin = {Layer::kDefault, "implied by vllm_hf_overrides"};
  offer("decode_sampling_strategy", "vllm", origin, settings);
  offer("use_generation_config", false, origin, settings);
}

}  // namespace

Json peek(const std::string& name, const Settings& settings) {
  const Key& key = *find_key(name);
  try {
    return typed_value(key, interpolated(name, settings));
  } catch (const Error&) {
    return parse_json(key.default_json);
  }
}

bool is_open(const std::string& name, const Settings& settings) {
  const auto found = settings.find(name);
  return found == settings.end() ||
         (found->second.origin.is_boilerplate && !is_changed(name, settings));
}

void add_job_defaults(const ConfigSources& sources, Settings& settings) {
  for (const auto& [name, value] : sources.fitted)
    offer(name, parse_json(value), {Layer::kDefault, "fitted to the data"}, settings);
  keep_resumed(sources.resumed, settings);
  add_fine_tuning(settings);
  add_vllm_decode(settings);
  if (const Json positions = peek("trainable_position_size", settings);
      positions > 0 && positions < peek("max_target_length", settings))
    offer("max_target_length", positions, {Layer::kDefault, "the model's positions"}, settings);
}

}  // namespace weft
