#include "weft/job/checkpoints.h"

#include <algorithm>

#include "weft/base/brief_log.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/best.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/start.h"
#include "weft/config/fine_tuning.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub_cache.h"

namespace weft {
namespace {

std::optional<Checkpoint> own_checkpoint(const Config& config, const OpenCheckpoints& opened) {
  if (!config.flag("enable_checkpointing")) return std::nullopt;
  return opened.newest_in(config.text("checkpoint_dir"));
}

bool is_on_the_hub(const std::string& path) {
  try {
    return path.starts_with("hf://") && fetch_from(path, kModelConfigFile);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

JobCheckpoints find_checkpoints(const Config& config, Job job, const OpenCheckpoints& opened) {
  JobCheckpoints found = {opened};
  if (job != Job::kTrain && job != Job::kCompile) return found;
  if (job == Job::kTrain || !is_remote(config.text("checkpoint_dir")))
    found.own = own_checkpoint(config, opened);
  if (found.own) {
    found.resumed = found.own->manifest();
    return found;
  }
  if (const auto local =
          config.flag("enable_checkpointing") ? local_checkpoints(config) : std::nullopt)
    found.resumed = local->newest_manifest(opened);
  found.is_local = found.resumed.has_value();
  const std::string& other = config.text(kFullStateKey);
  if (!found.is_local && !other.empty() && (job == Job::kTrain || is_at_hand(other)))
    found.resumed = opened.at(other).manifest();
  return found;
}

std::optional<Checkpoint> model_source(Config& config, Job job, const JobCheckpoints& found) {
  const std::optional<Checkpoint>& own = found.own;
  const std::string path = weights_path(config);
  if (own && own->manifest()) {
    const std::string start = path + saved_start_path(*own->manifest(), kWeightsKey) +
                              saved_start_path(*own->manifest(), kFullStateKey);
    return start.empty() ? std::nullopt : own;
  }
  if (path.empty()) return std::nullopt;
  if (job == Job::kCompile && !is_at_hand(path) && !is_on_the_hub(path)) {
    config.warn(fmt::format("{} is not here, so the model is what the keys alone make it", path));
    return std::nullopt;
  }
  return is_peft_adapter(path) ? open_weights(path, found.opened) : found.opened.at(path);
}

std::optional<Checkpoint> named_run(const Config& config, const OpenCheckpoints& opened) {
  if (!config.origin("run_name").is_changed || !config.flag("enable_checkpointing"))
    return std::nullopt;
  const Layer name_layer = config.origin("run_name").layer;
  const auto start_path = [&](const std::string& key) {
    return key == kAdapterKey ? adapter_path(config) : config.text(key);
  };
  Strings rivals;
  for (const std::string key : kStartKeys) {
    const std::string path = start_path(key);
    if (path.empty()) continue;
    const Layer layer = key == kAdapterKey ? std::max(config.origin(key).layer,
                                                      config.origin("hf_lora_adapter_path").layer)
                                           : config.origin(key).layer;
    if (layer > name_layer || names_own_run(config.text("checkpoint_dir"), path))
      return std::nullopt;
    if (layer == name_layer) rivals.push_back(key);
  }
  std::optional<Checkpoint> own;
  try {
    own = own_checkpoint(config, opened);
  } catch (const Error& error) {
    fail(
        "{}\nThe newest checkpoint of {} is looked for; to use load_parameters_path as it is, "
        "remove run_name",
        error.what(), config.cite("run_name"));
  }
  const std::string path = weights_path(config);
  if (!own && !path.empty())
    log_info("{} has no checkpoint, so the weights are those of {}", config.cite("run_name"), path);
  const bool began_so =
      own && std::ranges::all_of(rivals, [&](const std::string& key) {
        return own->manifest() && absolute_path(saved_start_path(*own->manifest(), key)) ==
                                      absolute_path(start_path(key));
      });
  if (!began_so) return std::nullopt;
  const std::string& directory = config.text("checkpoint_dir");
  const std::optional<int64_t> best = best_step(directory, saved_steps(directory));
  if (best) own = opened.at(join_path(directory, std::to_string(*best)));
  log_detail("using {}, the {} checkpoint of {}", own->path(), best ? "best" : "newest",
             config.cite("run_name"));
  return own;
}

std::optional<LocalCheckpoints> local_checkpoints(const Config& config) {
  if (!config.flag("enable_emergency_checkpoint") &&
      !config.flag("enable_multi_tier_checkpointing"))
    return std::nullopt;
  require_local(config.text("local_checkpoint_directory"));
  return LocalCheckpoints{config.text("local_checkpoint_directory"),
                          config.text("base_output_directory"), config.text("run_name")};
}

}  // namespace weft
