#include "weft/models/tuning.h"

#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/models/decoder.h"
#include "weft/models/family.h"

namespace weft {
namespace {

// Attention's and the MLPs' matrices. Routers and routed experts are not dense layers.
constexpr const char* kUsualOwners =
    "^decoder/.*([aA]ttention[^/]*/(query|key|value|out|qkv_proj|wkv_a|wkv_b)|"
    "(mlp[^/]*|shared_experts?)/(wi|wi_0|wi_1|wo))$";

std::optional<Adapters> adapters_of(const Config& config) {
  if (!config.flag("lora.enable_lora")) return std::nullopt;
  for (const char* key : {"lora.lora_rank", "lora.lora_alpha"}) {
    if (config.real(key) == 0)
      fail("{}: LoRA would learn nothing; try lora.lora_rank=16 lora.lora_alpha=32",
           config.cite(key));
  }
  const std::string& owners = config.text("lora.lora_module_path");
  return Adapters{config.integer("lora.lora_rank"),
                  config.real("lora.lora_alpha") / config.real("lora.lora_rank"),
                  {owners.empty() ? kUsualOwners : owners, config.cite("lora.lora_module_path")}};
}

// An import folds factors into some weights. Adam's steps do not scale with a weight, so without
// this a query would learn several times as fast as it does in Transformers.
std::map<std::string, double> units_of(const Config& config, const ModelOptions& model) {
  std::map<std::string, double> units;
  if (!is_fine_tuning(config) || !config.flag("step_as_transformers")) return units;
  for (const TensorPair& pair : huggingface_tensors(model)) {
    if (pair.scale != 1) units[pair.name] = units[pair.name + std::string(kAdapterUp)] = pair.scale;
  }
  return units;
}

}  // namespace

Tuning Tuning::from(const Config& config, const ModelOptions& model) {
  ModelOptions tuned = model;
  Tuning& tuning = tuned.tuning = {
      .adapters = adapters_of(config),
      .freezes_vision_encoder = model.vision && config.flag("freeze_vision_encoder_params"),
      .keeps_reference = config.flag("use_dpo"),
      .units = units_of(config, model)};
  const std::string mask = "trainable_parameters_mask";
  const Strings patterns = config.strings(mask);
  for (const std::string& text : patterns) tuning.trained.emplace_back(text, config.cite(mask));
  if (!tuning.adapters && patterns.empty()) return tuning;

  const Parameters parameters = parameters_of(tuned);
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
  return tuning;
}

std::vector<bool> Tuning::trained_layers(const Parameter& parameter) const {
  const bool is_open = (!adapters || parameter.is_adapter()) &&
                       !(freezes_vision_encoder && is_of_vision_encoder(parameter.name));
  std::vector<bool> layers(parameter.layers.elements(), is_open);
  if (is_open && adapters) layers = adapters->owners.matches_owner(parameter);
  std::vector<bool> is_listed(layers.size(), trained.empty());
  for (const NamePattern& pattern : trained)
    std::transform(is_listed.begin(), is_listed.end(), pattern.matches(parameter).begin(),
                   is_listed.begin(), std::logical_or());
  std::transform(layers.begin(), layers.end(), is_listed.begin(), layers.begin(),
                 std::logical_and());
  return layers;
}

void Tuning::apply(Parameters& parameters) const {
  for (Parameter& parameter : parameters) {
    if (units.contains(parameter.name)) parameter.unit = units.at(parameter.name);
    std::vector<bool> frozen = trained_layers(parameter);
    frozen.flip();
    if (any_of(frozen) && !parameter.is_history()) parameter.frozen_layers = std::move(frozen);
  }
}

}  // namespace weft
