#include "weft/config/load.h"

#include <unistd.h>

#include "weft/config/files.h"
#include "weft/config/layers.h"
#include "weft/config/rules.h"
#include "weft/config/settings.h"
#include "weft/config/values.h"

namespace weft {
namespace {

// A value that fails leaves its key at the default, so that the other checks can still run.
void apply(const Settings& settings, Rules& rules, Problems& problems) {
  for (const auto& [name, setting] : settings) {
    const Key& key = *find_key(name);
    try {
      Json value = typed_value(key, interpolated(name, settings));
      Origin origin = setting.origin;
      if (origin.is_boilerplate && name == "hardware" && value == "tpu") value = "auto";
      origin.is_changed = !is_a_default(key, value);
      origin.is_boilerplate &= !origin.is_changed;
      rules.config.set(name, std::move(value), std::move(origin));
    } catch (const Error& error) {
      problems.add("{}: {}", setting.origin.where, error.what());
      rules.distrust(name);
    }
  }
}

}  // namespace

std::shared_ptr<ConfigFiles> unread_config_files() { return std::make_shared<ConfigFiles>(); }

Strings process_environment() {
  Strings variables;
  for (char** variable = environ; *variable != nullptr; ++variable)
    variables.emplace_back(*variable);
  return variables;
}

Config preview_config(const ConfigSources& sources) {
  Problems problems;
  Config config;
  Rules rules(config, problems);
  try {
    apply(read_layers(sources, problems).settings, rules, problems);
    derive_run(rules, sources);
  } catch (const Error&) {
    // The defaults will do until then.
  }
  return config;
}

DeviceCounts count_devices(const ConfigSources& sources) {
  Problems problems;
  Config config;
  Rules rules(config, problems);
  apply(read_layers(sources, problems).settings, rules, problems);
  derive_devices(rules, sources);
  problems.raise_if_any("the configuration is not valid");
  return {config.integer("num_slices"),
          config.integer("num_target_devices") / config.integer("num_slices")};
}

Config load_config(const ConfigSources& sources) {
  Problems problems;
  Layers layers = read_layers(sources, problems);
  std::erase_if(layers.settings, [&](const auto& setting) {
    return sources.is_without_devices && find_key(setting.first)->has(KeyTag::kDevices);
  });
  Config config;
  for (const std::string& warning : layers.warnings) config.warn(warning);
  Rules rules(config, problems);
  apply(layers.settings, rules, problems);

  derive_run(rules, sources);
  derive_sources(rules, layers.directory);
  derive_model(rules);
  derive_devices(rules, sources);
  derive_mesh(rules);
  derive_logical_rules(config);
  derive_batches(rules);
  derive_pipeline(rules);
  derive_schedule(rules);
  derive_fine_tuning(rules);
  check_features(rules);
  problems.raise_if_any("the configuration is not valid");
  return config;
}

}  // namespace weft
