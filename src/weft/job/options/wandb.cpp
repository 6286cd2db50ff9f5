#include "weft/job/options/wandb.h"

#include "weft/base/environment.h"
#include "weft/base/secrets.h"
#include "weft/config/key_table.h"
#include "weft/io/paths.h"

namespace weft {

WandbOptions wandb_options(const Config& config) {
  WandbOptions options = {config.text("wandb_project_name"), config.text("wandb_run_name")};
  const std::string run = join_path(config.text("base_output_directory"), config.text("run_name"));
  if (!is_remote(run) && !environment_variable("WANDB_DIR")) options.folder = run;
  if (config.flag("enable_checkpointing")) options.id_path = join_path(run, "wandb_run_id");
  for (const Key& key : all_keys()) {
    if (key.is_secret() || (key.kind != KeyKind::kSupported && key.kind != KeyKind::kDerived))
      continue;
    const std::string text = config.display(key.name);
    options.config[key.name] =
        has_secret(text) ? Json(without_secrets(text)) : config.value(key.name);
  }
  return options;
}

}  // namespace weft
