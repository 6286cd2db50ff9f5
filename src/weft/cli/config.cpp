#include "weft/base/log.h"
#include "weft/cli/commands.h"
#include "weft/cli/refusals.h"
#include "weft/config/describe.h"
#include "weft/io/json.h"
#include "weft/job/options/model.h"

namespace weft {

int config_command(const ConfigSources& sources, const ConfigFlags& flags) {
  if (flags.keys) {
    log_result("{}", key_reference());
    return 0;
  }
  Config config = flags.job.empty() ? load_config(sources) : config_for(sources, flags.job);
  derive_accounting(config);
  for (const std::string& warning : config.warnings()) log_warning("{}", warning);
  if (flags.job.empty()) {
    for (const auto& [reason, commands] : refusals_of_any(config))
      log_warning("{} would refuse this: {}", join(commands, ", "), reason);
  }
  const Json values = config.to_json();
  if (!flags.explain.empty()) {
    log_result("{}", explain_key(config, flags.explain));
  } else if (flags.json) {
    log_result("{}", dump_json(values, 2));
  } else {
    for (const auto& item : values.items()) {
      const Origin& origin = config.origin(item.key());
      if (origin.is_changed || origin.is_derived)
        log_result("{}: {}", item.key(), dump_json(item.value()));
    }
  }
  return 0;
}

}  // namespace weft
