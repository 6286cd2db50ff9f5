#include "weft/checkpoint/local.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

bool is_usable(const std::string& path, const CheckpointContents& needed) {
  try {
    const Checkpoint checkpoint(path);
    return checkpoint.covers(needed.parameters) && checkpoint.covers(needed.optimizer);
  } catch (const Error&) {
    return false;  // Local storage is expected to lose things.
  }
}

}  // namespace

std::string local_checkpoint_directory(const Config& config, int rank) {
  if (!config.flag("enable_emergency_checkpoint") &&
      !config.flag("enable_multi_tier_checkpointing"))
    return "";
  return fmt::format("{}/{}/rank-{}", config.text("local_checkpoint_directory"),
                     config.text("run_name"), rank);
}

std::optional<Checkpoint> newest_local_checkpoint(const std::string& directory,
                                                  const CheckpointContents& needed,
                                                  int64_t newer_than, Processes& processes) {
  const std::vector<int64_t> own = saved_steps(directory);
  // Each round tries the newest step that any rank has and that is not yet ruled out.
  for (auto untried = own.rbegin();;) {
    const int64_t step = -processes.minimum(untried == own.rend() ? 1 : -*untried);
    if (step <= newer_than) return std::nullopt;
    const bool has_step = untried != own.rend() && *untried == step;
    if (has_step) ++untried;
    const std::string path = join_path(directory, std::to_string(step));
    if (processes.minimum(has_step && is_usable(path, needed) ? 1 : 0) == 1)
      return Checkpoint(path);
    log_warning(
        "the local checkpoint of step {} is not complete on every rank, or is of another mesh",
        step);
  }
}

}  // namespace weft
