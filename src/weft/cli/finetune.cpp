#include "weft/tune/finetune.h"

#include "weft/base/brief_log.h"
#include "weft/base/stop_signal.h"
#include "weft/cli/commands.h"
#include "weft/cli/signals.h"
#include "weft/io/paths.h"

namespace weft {

std::string finetune_folder(const FinetuneFlags& flags) {
  std::string folder = expand_home(flags.output.empty() ? flags.data : flags.output);
  while (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
  if (!flags.output.empty()) return folder;
  const std::string name = base_name(folder);
  const std::string stem = name.substr(0, name.find_first_of(".*?[{"));
  return join_path("runs", stem.empty() ? "tuned" : stem);
}

int finetune_command(const ConfigSources& sources, const FinetuneFlags& flags) {
  outlive_closed_pipes();
  std::optional<BriefLog> brief;
  if (!flags.is_verbose) brief.emplace();
  return with_processes(sources, [&](Processes& processes) {
    return status_after_signal(
        tune::finetune(sources, {flags.model, flags.data, finetune_folder(flags)}, processes));
  });
}

}  // namespace weft
