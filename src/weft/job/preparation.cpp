#include "weft/job/preparation.h"

#include "weft/base/log.h"
#include "weft/config/rampup.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/job/options/backend.h"
#include "weft/job/saved_keys.h"

namespace weft {

std::string train_step_path(const Config& config) {
  std::string path = expand_home(config.text("compiled_trainstep_file"));
  if (!path.empty() && batch_stages(config).size() > 1)
    fail("{} holds one program, and {} needs one for each batch size",
         config.cite("compiled_trainstep_file"), config.cite("enable_rampup_batch_size"));
  return path;
}

bool needs_document_bound(const Config& config, const std::optional<xla::DeviceTraits>& devices) {
  return devices && xla::needs_document_bound(training_compile_options(config),
                                              config.integer("head_dim"), *devices);
}

void settle_document_bound(Config& config, bool needs_bound,
                           const std::optional<Manifest>& resumed) {
  const std::string key = "max_segments_per_seq";
  if (config.integer(key) > 0) return;
  if (resumed) {
    const auto saved = resumed->config.find(key);
    needs_bound =
        saved != resumed->config.end() && saved->second == std::to_string(kChosenMaxDocuments);
  }
  if (!needs_bound) return;
  config.derive(key, kChosenMaxDocuments);
  log_info(
      "rows hold at most {0} documents, a bound that cuDNN's attention needs; {1}={0} gives the "
      "same rows on any device",
      kChosenMaxDocuments, key);
}

void save_train_step(const Config& config, const TrainingPlan& plan) {
  xla::ProgramFile file = program_file(*plan.training->executable);
  for (const auto& [name, value] : config_to_save(config)) {
    if (!find_key(name)->has(KeyTag::kUncompiled)) file.config[name] = value;
  }
  file.config["remat_policy"] = dump_json(plan.remat_name);
  const std::string path = train_step_path(config);
  file.write(path);
  log_info("wrote {}", path);
}

Precompiled load_train_step(Config& config) {
  const std::string path = train_step_path(config);
  Precompiled saved = {path, xla::ProgramFile::read(path)};
  if (const auto policy = saved.file.config.find("remat_policy");
      policy != saved.file.config.end() && config.text("remat_policy") == "auto")
    config.derive("remat_policy", parse_json(policy->second));
  // A step does not take up what a newer key does by default.
  for (const Key& key : all_keys()) {
    if (key.unsaved_json != key.default_json && !saved.file.config.contains(key.name) &&
        !config.is_set(key.name))
      config.derive(key.name, parse_json(key.unsaved_json));
  }
  for_each_change(saved.file.config, config, [&](const Key& key, const std::string& change) {
    if (!key.has(KeyTag::kUncompiled)) saved.changes.push_back(change);
  });
  return saved;
}

}  // namespace weft
