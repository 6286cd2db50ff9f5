#include "weft/checkpoint/retention.h"

#include <utility>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/threads.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/io/file.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// Of a run of LoRA, or of an export of one. Empty for anything else, and for the run that saves in
// `own`, which pinned its base as it started.
std::string base_named_in(const std::string& folder, const std::string& own) {
  try {
    if (is_peft_adapter(folder)) return peft_base_of(folder).path;
    const std::string checkpoints = join_path(folder, "checkpoints");
    if (absolute_path(checkpoints) == absolute_path(own)) return "";
    const std::vector<int64_t> steps = saved_steps(checkpoints);
    if (steps.empty()) return "";
    return Manifest::read(CheckpointDirectory(checkpoints).finished(steps.back()))
        .base.value_or(WeightsIdentity())
        .path;
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

void Retention::prune(const CheckpointDirectory& directory, int64_t newest) {
  std::vector<int64_t> steps = saved_steps(directory.path());
  std::erase_if(steps, [&](int64_t step) {
    return step > newest || spared_.contains(step) || (step == best_ && step != newest);
  });
  int64_t kept = 0;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const std::string folder = directory.finished(*step);
    const bool is_by_clock = is_file(join_path(folder, kClockMark));
    if (*step == newest) {
      kept += is_by_clock ? 0 : 1;
    } else if (is_by_clock) {
      directory.remove(*step);
    } else if (!keep_) {
      return;  // That save cleared all before it.
    } else if (!is_pinned(folder) && ++kept > *keep_) {
      pin_for_neighbours(directory);
      directory.remove(*step);
    }
  }
}

void Retention::keep_as_best(const CheckpointDirectory& directory, int64_t step) {
  const std::optional<int64_t> before = std::exchange(best_, step);
  if (before && before != step && !spared_.contains(*before) &&
      is_file(join_path(directory.finished(*before), kClockMark)))
    directory.remove(*before);
}

// Earlier releases left no pins, so a job looks for their adapters once.
void Retention::pin_for_neighbours(const CheckpointDirectory& directory) {
  if (neighbours_.empty()) return;
  constexpr int kAtOnce = 8;
  const Strings names = list_directory(neighbours_);
  for_each_on_threads(std::ssize(names), is_remote(neighbours_) ? kAtOnce : 1, [&](int64_t i) {
    const std::string folder = join_path(neighbours_, names[i]);
    const std::string base = base_named_in(folder, directory.path());
    if (!base.empty() && lies_within(base, directory.path())) pin(base, folder);
  });
  neighbours_.clear();
}

bool make_lasting(const std::string& checkpoint) {
  try {
    const std::string mark = join_path(checkpoint, kClockMark);
    if (checkpoint.starts_with("hf://") || !is_file(mark)) return false;
    remove_file(mark);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool pin(const std::string& base, const std::string& owner) {
  const std::string folder = absolute_path(base);
  if (folder.starts_with("hf://") || !parse_integer(base_name(folder)) ||
      !is_file(join_path(folder, kManifestFile)) ||
      !is_file(join_path(parent_of(folder), kLockFile)))
    return true;
  const std::string name = absolute_path(owner);
  const std::string path =
      join_path(folder, fmt::format("{}{}.txt", kPinPrefix, to_hex(checksum(name))));
  try {
    if (is_file(path)) return true;
    write_file(path,
               fmt::format("{} holds an adapter for these weights.\nWeft keeps this checkpoint "
                           "for as long as this file is here.\n",
                           name));
    return true;
  } catch (const Error&) {
    return is_pinned(folder);
  }
}

std::string secure_base(const Checkpoint& base, const std::string& owner) {
  if (pin(base.path(), owner)) {
    if (base.manifest() && !is_peft_adapter(base.path()) &&
        !is_file(join_path(base.path(), kManifestFile)))
      fail("{} has just been removed by its run; start again, from a newer checkpoint",
           base.path());
    return absolute_path(base.path());
  }
  const std::string copy = join_path(absolute_path(owner),
                                     "base-" + to_hex(checksum(base.manifest().value().to_text())));
  log_info("{} cannot be pinned, and its run may remove it, so the weights are copied to {}",
           base.path(), copy);
  make_directories(copy);
  for (const std::string& name : list_directory(base.path())) {
    if (name == kTokenizerFile || (is_tensor_file(name) && name.starts_with(kParameterFiles)))
      copy_file(join_path(base.path(), name), join_path(copy, name));
  }
  copy_file(join_path(base.path(), kManifestFile), join_path(copy, kManifestFile));
  return copy;
}

}  // namespace weft
