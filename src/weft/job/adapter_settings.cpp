#include "weft/job/adapter_settings.h"

#include "weft/base/error.h"
#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/start.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/json.h"
#include "weft/job/checkpoints.h"
#include "weft/job/options/model.h"
#include "weft/models/adapter_targets.h"

namespace weft {
namespace {

constexpr const char* kOwnersKey = "lora.lora_module_path";
constexpr const char* kExcludedKey = "lora.exclude_modules";
constexpr const char* kSavedModulesKey = "lora.modules_to_save";
constexpr const char* kTyingKey = "lora.ensure_weight_tying";

void derive_tables(Config& config, const Tables& tables) {
  for (const auto& [key, value] : tables.keys_over(config.flag("logits_via_embedding")))
    config.derive(key, parse_json(value));
}

void take_keys_of(const Adapter& adapter, Config& config) {
  const auto its = [&](const std::string& key) { return parse_json(adapter.keys.at(key)); };
  Strings fixed = {"lora.lora_rank", "lora.lora_alpha", "lora.rank_pattern", "lora.alpha_pattern",
                   "lora.use_dora"};
  if (adapter.changes(kEmbeddingName) || adapter.changes(kHeadName)) fixed.emplace_back(kTyingKey);
  for (const std::string& key : fixed) {
    const Json& given = config.value(key);
    const bool is_chosen = given.is_boolean() ? config.is_set(key) : given != 0 && !given.empty();
    if (is_chosen && given != its(key))
      fail("{}, but the adapter {} has {}; remove the key", config.cite(key), adapter.path,
           excerpt(adapter.keys.at(key)));
    config.derive(key, its(key));
  }
  if (config.text(kOwnersKey).empty()) {
    config.derive(kOwnersKey, its(kOwnersKey));
    if (config.value(kExcludedKey).empty()) config.derive(kExcludedKey, its(kExcludedKey));
  }
  Strings saved = its(kSavedModulesKey);
  for (const std::string& module : config.strings(kSavedModulesKey)) {
    if (!contains(saved, module)) saved.push_back(module);
  }
  config.derive(kSavedModulesKey, saved);
  // As in TRL, preferences are learnt without it, since the reference has none.
  if (config.is_null("lora.lora_dropout") && !config.flag("use_dpo"))
    config.derive("lora.lora_dropout", its("lora.lora_dropout"));
  derive_tables(config, adapter.tables);
}

// As in PEFT, what is trained of one table does not reach the other.
void untie_trained_tables(Config& config) {
  if (!config.flag("logits_via_embedding") || config.flag(kTyingKey) ||
      (!names_a_table(config.text(kOwnersKey)) && config.value(kSavedModulesKey).empty()))
    return;
  ModelOptions untied = model_options(config);
  untied.tied = false;
  const Adapters adapters = configured_adapters(config, untied);
  for (const char* table : {kEmbeddingName, kHeadName}) {
    if (adapters.sizes.contains(table) || adapters.whole.contains(table))
      derive_tables(config, Tables::of(untied));
  }
}

}  // namespace

std::string adapter_to_read(const Config& config, Job job) {
  const std::string path = adapter_path(config);
  return job == Job::kCompile && !is_at_hand(path) ? "" : path;
}

void refuse_adapter_folder(const Config& config) {
  if (const char* key = "lora_input_adapters_path"; !config.text(key).empty())
    fail("{}: only `weft serve` takes several adapters; name one with {}", config.cite(key),
         kAdapterKey);
}

void settle_adapter(Config& config, Job job, const OpenCheckpoints& opened) {
  if (job != Job::kDecode) refuse_adapter_folder(config);
  if (!config.flag("lora.enable_lora")) return;
  const JobCheckpoints found = find_checkpoints(config, job, opened);
  const std::optional<Manifest>& resumed = found.resumed;
  if (const std::string path = adapter_to_read(config, job); !path.empty()) {
    // A run that has saved no longer needs it.
    const std::optional<Checkpoint>& own = found.own;
    take_keys_of(own && own->manifest() && own->manifest()->has_adapters()
                     ? Adapter::of(*own)
                     : Adapter::open(path, model_options(config), nullptr, opened),
                 config);
  }
  // The first releases adapted no table, whatever the pattern.
  if (resumed && !resumed->config.contains(kExcludedKey) && names_a_table(config.text(kOwnersKey)))
    config.derive(kExcludedKey, Strings{"embed_tokens", "lm_head"});
  const bool has_base = resumed ? resumed->base.has_value() : !config.text(kWeightsKey).empty();
  if ((job == Job::kTrain || job == Job::kCompile) && has_base &&
      config.real("lora.lora_alpha") > 0)
    untie_trained_tables(config);
}

}  // namespace weft
