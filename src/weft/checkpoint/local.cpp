#include "weft/checkpoint/local.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/json.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

bool is_usable(const std::string& path, const CheckpointContents& needed,
               const OpenCheckpoints& opened) {
  try {
    const Checkpoint& checkpoint = opened.at(path);
    return checkpoint.covers(needed.parameters) && checkpoint.covers(needed.optimizer);
  } catch (const Error&) {
    return false;  // Local storage is expected to lose things.
  }
}

// Holds the path of the run's folder.
constexpr const char* kOwnerFile = ".run";

std::string run_folder(const LocalCheckpoints& run) {
  return absolute_path(join_path(run.output_directory, run.run_name));
}

std::optional<Checkpoint> newest_readable(const std::string& directory,
                                          const OpenCheckpoints& opened) {
  try {
    return opened.newest_in(directory);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_of_another_run(const std::string& directory, const LocalCheckpoints& run,
                       const OpenCheckpoints& opened) {
  constexpr int64_t kLongestPath = 1 << 16;
  if (const std::string owner = join_path(directory, kOwnerFile); is_file(owner))
    return read_file(owner, kLongestPath) != run_folder(run);
  // Earlier releases wrote no such file.
  const std::optional<Checkpoint> newest = newest_readable(directory, opened);
  if (!newest) return false;
  const Json output = newest->saved_value("base_output_directory", [](const Json& path) {
    if (!path.is_string()) fail("base_output_directory must be text");
    return path;
  });
  return absolute_path(output.get<std::string>()) != absolute_path(run.output_directory);
}

}  // namespace

std::string LocalCheckpoints::directory_of(int rank, const OpenCheckpoints& opened) const {
  const std::string usual = fmt::format("{}/{}/rank-{}", root, run_name, rank);
  const std::string own = usual + '-' + to_hex(checksum(run_folder(*this)));
  return is_directory(own) || is_of_another_run(usual, *this, opened) ? own : usual;
}

void LocalCheckpoints::adopt(const std::string& directory) const {
  replace_file(join_path(directory, kOwnerFile), run_folder(*this));
}

std::optional<Manifest> LocalCheckpoints::newest_manifest(const OpenCheckpoints& opened) const {
  const std::string ranks = root + '/' + run_name;
  std::optional<Manifest> newest;
  for (const std::string& name : list_directory(ranks)) {
    const std::string directory = join_path(ranks, name);
    if (!name.starts_with("rank-") || is_of_another_run(directory, *this, opened)) continue;
    const std::optional<Checkpoint> found = newest_readable(directory, opened);
    if (found && found->manifest() && (!newest || found->manifest()->step > newest->step))
      newest = found->manifest();
  }
  return newest;
}

std::optional<Checkpoint> newest_local_checkpoint(const std::string& directory,
                                                  const CheckpointContents& needed,
                                                  int64_t newer_than, Processes& processes,
                                                  const OpenCheckpoints& opened) {
  const std::vector<int64_t> own = saved_steps(directory);
  // Each round tries the newest step that any rank has and that is not yet ruled out.
  for (auto untried = own.rbegin();;) {
    const int64_t step = -processes.minimum(untried == own.rend() ? 1 : -*untried);
    if (step <= newer_than) return std::nullopt;
    const bool has_step = untried != own.rend() && *untried == step;
    if (has_step) ++untried;
    const std::string path = join_path(directory, std::to_string(step));
    if (processes.minimum(has_step && is_usable(path, needed, opened) ? 1 : 0) == 1)
      return opened.at(path);
    log_warning(
        "the local checkpoint of step {} is not complete on every rank, or is of another mesh",
        step);
  }
}

}  // namespace weft
