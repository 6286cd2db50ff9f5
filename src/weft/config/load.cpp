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
void take_values(const Settings& settings, DraftConfig& config) {
  for (const auto& [name, setting] : settings) {
    const Key& key = *find_key(name);
    try {
      Json value = typed_value(key, interpolated(name, settings));
      Origin origin = setting.origin;
      if (origin.is_boilerplate && name == "hardware" && value == "tpu") value = "auto";
      origin.is_changed = !is_a_default(key, value);
      origin.is_boilerplate &= !origin.is_changed;
      config.set(name, std::move(value), std::move(origin));
    } catch (const Error& error) {
      config.problems().add("{}: {}", setting.origin.where, error.what());
      config.distrust(name);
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
  DraftConfig config;
  try {
    take_values(read_layers(sources, config.problems()).settings, config);
    derive_run(config, sources);
  } catch (const Error&) {
    // The defaults will do until then.
  }
  return config;
}

DeviceCounts count_devices(const ConfigSources& sources) {
  DraftConfig config;
  take_values(read_layers(sources, config.problems()).settings, config);
  derive_devices(config, sources);
  config.problems().raise_if_any("the configuration is not valid");
  return {config.integer("num_slices"),
          config.integer("num_target_devices") / config.integer("num_slices")};
}

Config load_config(const ConfigSources& sources) {
  DraftConfig config;
  Layers layers = read_layers(sources, config.problems());
  std::erase_if(layers.settings, [&](const auto& setting) {
    return sources.is_without_devices && find_key(setting.first)->has(KeyTag::kDevices);
  });
  for (const std::string& warning : layers.warnings) config.warn(warning);
  take_values(layers.settings, config);

  derive_run(config, sources);
  derive_sources(config, layers.directory);
  derive_model(config);
  derive_devices(config, sources);
  derive_mesh(config);
  derive_logical_rules(config);
  derive_batches(config);
  derive_pipeline(config);
  derive_schedule(config);
  derive_fine_tuning(config);
  check_features(config);
  config.problems().raise_if_any("the configuration is not valid");
  return config;
}

}  // namespace weft
