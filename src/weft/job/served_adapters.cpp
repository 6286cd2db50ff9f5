#include "weft/job/served_adapters.h"

#include "weft/base/error.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/formats/views.h"
#include "weft/checkpoint/start.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/key_table.h"
#include "weft/decode/adapter_tables.h"
#include "weft/io/json.h"
#include "weft/job/decoding.h"
#include "weft/job/job_config.h"
#include "weft/models/decoder.h"
#include "weft/tokenizer/comparison.h"

namespace weft {
namespace {

Config config_with_weights(const JobSpec& spec, const std::string& weights,
                           const std::string& adapter) {
  std::map<std::string, std::string> keys = {
      {kWeightsKey, weights}, {kFullStateKey, ""}, {"run_name", ""}};
  if (!adapter.empty() || !adapter_path(spec.config).empty())
    keys.insert({{kAdapterKey, adapter}, {"hf_lora_adapter_path", ""}});
  ConfigSources sources = spec.sources;
  sources.inherited.clear();
  for (const auto& entry : keys) {
    const auto sets_key = [&](const std::string& text) {
      const std::string name = to_lower(text.substr(0, text.find('=')));
      return name == entry.first || name == "m_" + entry.first;
    };
    std::erase_if(sources.arguments, sets_key);
    std::erase_if(sources.environment, sets_key);
    sources.arguments.push_back(entry.first + '=' + entry.second);
  }
  return load_job_config(sources, Job::kDecode, spec.checkpoints.opened);
}

void require_same_architecture(const Config& config, const Config& served) {
  // These change no logit of a text.
  const Strings idle = {"use_multimodal", "max_position_embeddings", "mtp_num_layers",
                        "routed_bias_update_rate", "step_as_transformers"};
  for (const Key& key : all_keys()) {
    if (key.role != KeyRole::kModel || key.kind != KeyKind::kSupported ||
        key.has(KeyTag::kImages) || contains(idle, key.name) ||
        config.value(key.name) == served.value(key.name))
      continue;
    fail("it has {}={}, and the served model {}; one batch has one architecture", key.name,
         excerpt(config.display(key.name)), excerpt(served.display(key.name)));
  }
}

void require_same_tokens(const Tokenizer& tokenizer, const Tokenizer& served) {
  constexpr const char* kRule = "one batch has one vocabulary";
  if (tokenizer.size() != served.size())
    fail("its tokenizer has {} tokens, and the served model's {}; {}", tokenizer.size(),
         served.size(), kRule);
  if (const std::optional<std::string> difference = id_difference(tokenizer, served))
    fail("its tokenizer and the served model's give different ids: {}; {}", *difference, kRule);
}

// Empty if there is none.
std::string mixing_obstacle(const Adapter& adapter, const Checkpoint& base,
                            const ModelOptions& model) {
  if (!adapter.base) return "it was trained from random weights, which only it holds";
  if (std::ranges::any_of(adapter.factors, [](const NamedShape& factor) {
        return factor.name.ends_with(kAdapterMagnitude);
      }))
    return "it uses DoRA (use_dora)";
  if (!adapter.replacements.empty())
    return fmt::format("it replaces {} (modules_to_save)", excerpt(adapter.replacements[0].name));
  std::map<std::string, AdapterSize> others = adapter.sizes;
  for (const Parameter& weight : parameters_of(model)) {
    for (int64_t layer = 0; takes_mixed_adapters(weight) && layer < weight.layers.elements();
         ++layer)
      others.erase(weight.layer_name(layer));
  }
  if (!others.empty())
    return fmt::format("it adapts {}, which is no linear layer inside the decoder",
                       excerpt(others.begin()->first));
  if (replaced_store(base.shared_store(), adapter) != base.shared_store())
    return "it resizes or unties the embedding and the LM head";
  return "";
}

}  // namespace

ModelAlone ModelAlone::of(const JobSpec& spec, const Checkpoint& weights) {
  return {spec.config, weights, model_text(spec.config, weights)};
}

ModelAlone ModelAlone::beside(const ModelAlone& own, const JobSpec& spec, const Checkpoint& weights,
                              const std::string& adapter) {
  // A run has its own keys. PEFT's folder would name a base, which may be a download away.
  const bool is_run = !adapter.empty() && !is_peft_adapter(adapter);
  const Checkpoint checkpoint = is_run ? spec.checkpoints.opened.at(adapter) : weights;
  const Config config = config_with_weights(spec, checkpoint.path(), is_run ? "" : adapter);
  require_same_architecture(config, own.config);
  ModelText text = model_text(config, checkpoint);
  if (text.tokenizer.file_contents() != own.text.tokenizer.file_contents())
    require_same_tokens(text.tokenizer, own.text.tokenizer);
  return {config, checkpoint, std::move(text)};
}

Adapter mixable_adapter(Adapter adapter, const Checkpoint& base, const ModelOptions& model) {
  adapter.forget_copies_of(base, {});
  if (const std::string obstacle = mixing_obstacle(adapter, base, model); !obstacle.empty())
    fail("{}, and so can be served only by itself", obstacle);
  merged_store(base.shared_store(), adapter);  // It checks the factors' shapes, and reads nothing.
  return adapter;
}

void BaseCheck::require(const Adapter& adapter) {
  const WeightsIdentity wanted = adapter.base.value_or(WeightsIdentity());
  const Strings identity = {wanted.path, wanted.fingerprint, wanted.checksum,
                            wanted.vision_checksum};
  if (known_.contains(identity)) return;
  adapter.require_base(base_, Processes::alone(), opened_);
  known_.insert(identity);
}

bool BaseCheck::holds(const Adapter& adapter) {
  try {
    require(adapter);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace weft
