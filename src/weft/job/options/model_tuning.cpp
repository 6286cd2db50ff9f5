// The part of model.h that says which weights a run trains.
#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/setting.h"
#include "weft/job/options/model.h"
#include "weft/models/adapter_targets.h"
#include "weft/models/decoder.h"
#include "weft/models/hf/huggingface.h"

namespace weft {
namespace {

std::shared_ptr<const Adapters> adapters_of(const Config& config, const ModelOptions& model) {
  if (!config.flag("lora.enable_lora")) return nullptr;
  auto adapters = std::make_shared<const Adapters>(configured_adapters(config, model));
  if (adapters->has_magnitudes && adapters->sizes.contains(kEmbeddingName) &&
      config.flag("lora.ensure_weight_tying"))
    fail(
        "{}, {}: DoRA scales the embedding and the head along different axes, so they cannot stay "
        "tied; turn ensure_weight_tying off, in adapter_config.json if the adapter is restored",
        config.cite("lora.use_dora"), config.cite("lora.ensure_weight_tying"));
  return adapters;
}

// An import folds factors into some weights. Adam's steps do not scale with a weight, so without
// this a query would learn several times as fast as it does in Transformers.
std::map<std::string, double> optimizer_units_of(const Config& config, const ModelOptions& model) {
  std::map<std::string, double> units;
  if (!is_fine_tuning(config) || !config.flag("step_as_transformers")) return units;
  for (const TensorPair& pair : huggingface_tensors(model)) {
    const double unit = pair.scale * (pair.is_query ? config.real("imported_query_scale") : 1);
    if (unit == 1) continue;
    for (const std::string_view part : {std::string_view(), kAdapterUp, kAdapterMagnitude})
      units[pair.name + std::string(part)] = unit;
  }
  return units;
}

}  // namespace

Adapters configured_adapters(const Config& config, const ModelOptions& model) {
  for (const char* key : {"lora.lora_rank", "lora.lora_alpha"}) {
    if (config.real(key) == 0)
      fail("{}: LoRA would learn nothing; try lora.lora_rank=16 lora.lora_alpha=32",
           config.cite(key));
  }
  return find_adapters(
      {AdapterSizes([&](const std::string& key) { return config.value(key); }),
       setting<std::string>(config, "lora.lora_module_path"),
       setting<Strings>(config, "lora.exclude_modules"),
       setting<Strings>(config, "lora.modules_to_save"), config.flag("lora.use_dora")},
      model);
}

ModelOptions tuned_model_options(const Config& config, const Target& target) {
  ModelOptions model = model_options(config, target);
  Tuning& tuning = model.tuning = {
      .adapters = adapters_of(config, model),
      .freezes_vision_encoder = model.vision && config.flag("freeze_vision_encoder_params"),
      .keeps_reference = config.flag("use_dpo") && config.text("dpo.algo") != "orpo",
      .units = optimizer_units_of(config, model)};
  const std::string mask = "trainable_parameters_mask";
  const Strings patterns = config.strings(mask);
  for (const std::string& text : patterns) tuning.trained.emplace_back(text, config.cite(mask));
  if (!tuning.adapters && patterns.empty()) return model;

  const Parameters parameters = parameters_of(model);
  if (tuning.adapters && std::ranges::none_of(parameters, &Parameter::is_adapter))
    fail("{} matches no dense layer; their paths are like decoder/layers/self_attention/query",
         config.cite("lora.lora_module_path"));
  for (size_t i = 0; i < patterns.size(); ++i) {
    if (std::ranges::none_of(parameters, [&](const Parameter& one) {
          return any_of(tuning.trained[i].matches(one));
        }))
      fail("{}: '{}' matches no parameter; their paths are like decoder/layers_0/mlp/wo/kernel",
           config.cite(mask), excerpt(patterns[i]));
  }
  if (std::ranges::none_of(parameters, &Parameter::is_optimized)) {
    fail("{}, {}, {}: together these leave nothing to train", config.cite(mask),
         config.cite("lora.enable_lora"), config.cite("freeze_vision_encoder_params"));
  }
  return model;
}

}  // namespace weft
