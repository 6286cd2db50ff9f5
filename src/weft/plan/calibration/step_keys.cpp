#include "weft/plan/calibration/step_keys.h"

#include <algorithm>

#include "weft/config/builtin.h"
#include "weft/config/values.h"

namespace weft::plan {
namespace {

// A preset from a file beside the configuration is gone, but its values are among the others.
bool is_builtin_model(const std::string& name) {
  return name != "default" &&
         contains(builtin_presets(), replace_all(to_lower(name), "-instruct", ""));
}

}  // namespace

Strings step_arguments(const std::map<std::string, std::string>& shown, const Strings& chosen) {
  std::map<std::string, std::string> given;
  if (const auto model = shown.find("model_name");
      model != shown.end() && is_builtin_model(model->second))
    given = {*model, {"override_model_config", "true"}};
  for (const char* name : {"scan_layers", "sa_block_q", "sa_block_kv"}) {
    if (contains(chosen, name) && shown.contains(name)) given[name] = shown.at(name);
  }
  // One key may change another's default, as use_sft does.
  while (true) {
    Strings arguments;
    for (const auto& [name, value] : given) arguments.push_back(name + '=' + value);
    const Config so_far = preview_config({arguments});
    for (const auto& [name, value] : shown) {
      const Key* key = find_key(name);
      if (key == nullptr || key->kind != KeyKind::kSupported || key->has(KeyTag::kUntimed))
        continue;
      if (so_far.display(name) != value) given.emplace(name, value);
    }
    if (given.size() == arguments.size()) return arguments;
  }
}

Strings step_arguments(const Config& config) {
  std::map<std::string, std::string> shown;
  Strings chosen;
  for (const Key& key : all_keys()) {
    shown[key.name] = config.display(key.name);
    if (config.is_set(key.name) && config.origin(key.name).layer != Layer::kPreset)
      chosen.push_back(key.name);
  }
  return step_arguments(shown, chosen);
}

// Without a preset, the model may be a checkpoint's, which can hold keys that its family does not
// use. As arguments, those would be refused.
ConfigSources sources_of_step(const Strings& arguments) {
  const bool has_preset = std::ranges::any_of(
      arguments, [](const std::string& argument) { return argument.starts_with("model_name="); });
  ConfigSources sources = {.inherited_from = "the run's settings"};
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    const Key* key = equals == std::string::npos ? nullptr : find_key(argument.substr(0, equals));
    if (!has_preset && key != nullptr && key->role == KeyRole::kModel) {
      sources.inherited[key->name] = dump_json(typed_value(*key, argument.substr(equals + 1)));
    } else {
      sources.arguments.push_back(argument);
    }
  }
  return sources;
}

}  // namespace weft::plan
