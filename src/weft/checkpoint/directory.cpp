#include "weft/checkpoint/directory.h"

#include <algorithm>
#include <random>

#include "weft/base/error.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// Marks a local folder that is being written or removed.
constexpr const char* kPartial = ".partial";

bool is_data_file(const std::string& name) {
  return name == kTokenizerFile ||
         (name.ends_with(".safetensors") &&
          (name.starts_with(kParameterFiles) || name.starts_with(kOptimizerFiles)));
}

}  // namespace

std::string CheckpointDirectory::lock_path() const { return join_path(path_, ".lock"); }

std::string CheckpointDirectory::take() {
  if (!is_remote(path_)) {
    make_directories(path_);
    lock_ = File::append_to(lock_path());
    if (!lock_->try_lock())
      fail("another job is using {}; stop it, or choose another run_name", path_);
  }
  mark_ = std::to_string(std::random_device()());
  write_file(lock_path(), mark_);
  const std::vector<int64_t> complete = saved_steps(path_);
  for (const std::string& name : list_directory(path_)) {
    const std::optional<int64_t> step = parse_integer(name.substr(0, name.rfind('.')));
    if (step && name.ends_with(kPartial)) remove_tree(join_path(path_, name));
    if (step && is_remote(path_) && !std::ranges::binary_search(complete, *step)) discard(*step);
  }
  return mark_;
}

bool CheckpointDirectory::has_mark(const std::string& mark) const {
  constexpr int64_t kMarkBytes = 64;
  return is_file(lock_path()) && read_file(lock_path(), kMarkBytes) == mark;
}

void CheckpointDirectory::require_held() const {
  if (has_mark(mark_)) return;
  // Making it again could put checkpoints under a mount point, or beside another job's.
  if (!is_file(lock_path()))
    fail("{} has vanished, or lost its .lock; put it back, and run again to resume", path_);
  fail("another job has taken over {}; give each its own run_name", path_);
}

std::string CheckpointDirectory::finished(int64_t step) const {
  return join_path(path_, std::to_string(step));
}

std::string CheckpointDirectory::unfinished(int64_t step) const {
  return finished(step) + (is_remote(path_) ? "" : kPartial);
}

void CheckpointDirectory::commit(int64_t step, const std::string& manifest) const {
  require_held();
  replace_file(join_path(unfinished(step), kManifestFile), manifest);
  if (!is_remote(path_)) rename_durably(unfinished(step), finished(step));
}

void CheckpointDirectory::discard(int64_t step) const {
  const std::string folder = unfinished(step);
  if (!is_remote(path_)) return remove_tree(folder);
  try {
    if (has_mark(mark_) && std::ranges::all_of(list_directory(folder), is_data_file))
      remove_tree(folder);
  } catch (const Error&) {
    // Without a manifest it is no checkpoint, and the next job tries again.
  }
}

void CheckpointDirectory::remove(int64_t step) const {
  const std::string manifest = join_path(finished(step), kManifestFile);
  if (!is_file(manifest)) return;
  if (is_remote(path_)) {
    remove_file(manifest);
    return remove_tree(finished(step));
  }
  const std::string doomed = unfinished(-1 - step);
  rename_durably(finished(step), doomed);
  remove_tree(doomed);
}

}  // namespace weft
