#include "weft/checkpoint/formats/peft.h"

#include "weft/base/error.h"
#include "weft/checkpoint/formats/peft_config.h"
#include "weft/checkpoint/formats/peft_layout.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub_cache.h"

namespace weft {
namespace {

constexpr std::string_view kHub = "hf://";

Json settings_of(const std::string& path) {
  const Json settings = read_json(fetch_from(path, kPeftConfigFile).value());
  if (!settings.is_object()) fail("{} is not an object", join_path(path, kPeftConfigFile));
  return settings;
}

// Empty if it names none.
std::string named_base(const Json& settings) {
  const Json name = settings.value("base_model_name_or_path", Json());
  std::string base = name.is_string() ? name.get<std::string>() : "";
  if (base.empty() || is_remote(base) || base.starts_with('/') || base.starts_with('.') ||
      path_exists(base))
    return base;
  const Json revision = settings.value("revision", Json());
  return std::string(kHub) + base + (revision.is_string() ? '@' + revision.get<std::string>() : "");
}

WeightsIdentity recorded_base(const std::string& path, const Json& settings) {
  WeightsIdentity base;
  try {
    if (const std::optional<std::string> record = fetch_from(path, kPeftBaseFile))
      base = WeightsIdentity::from_json(read_json(*record));
  } catch (const Json::exception& error) {
    fail("{} is damaged: {}; export the adapter again", join_path(path, kPeftBaseFile),
         error.what());
  }
  base.path = named_base(settings);
  return base;
}

}  // namespace

bool is_peft_adapter(const std::string& path) {
  return fetch_from(path, kPeftConfigFile).has_value();
}

// On the Hub, Transformers goes by the named base, since the weights beside an adapter there have
// often had it merged in.
bool holds_its_base(const std::string& path) {
  if (path.starts_with(kHub)) {
    const std::string named = named_base(settings_of(path));
    return (named.empty() || split(named, '@')[0] == split(path, '@')[0]) &&
           fetch_from(path, kModelConfigFile);
  }
  return is_file(join_path(path, kModelConfigFile)) &&
         std::ranges::any_of(
             Strings{kWeightsFile, kWeightsIndexFile, "pytorch_model.bin",
                     "pytorch_model.bin.index.json"},
             [&](const std::string& name) { return is_file(join_path(path, name)); });
}

WeightsIdentity peft_base_of(const std::string& path) {
  WeightsIdentity base = recorded_base(path, settings_of(path));
  if (base.path.empty())
    fail("{0} names no base model; set load_parameters_path=WEIGHTS lora.lora_restore_path={0}",
         path);
  return base;
}

Adapter read_peft_adapter(const std::string& path, const ModelOptions& model,
                          const TensorStore* base) {
  const Json settings = settings_of(path);
  const PeftConfig config =
      with_context([&] { return PeftConfig(settings); }, "{}", join_path(path, kPeftConfigFile));
  const std::optional<std::string> file = fetch_from(path, kPeftWeightsFile);
  if (!file)
    fail("{} has no {}. Weft does not read PyTorch's pickles; save the adapter again with PEFT",
         path, kPeftWeightsFile);
  Adapter adapter = read_peft_weights(*file, config, model, base);
  adapter.path = path;
  adapter.base = recorded_base(path, settings);
  if (holds_its_base(path)) adapter.base = WeightsIdentity{path};
  return adapter;
}

}  // namespace weft
