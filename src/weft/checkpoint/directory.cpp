#include "weft/checkpoint/directory.h"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/checkpoint/best.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// Marks a local folder that is being written or removed.
constexpr std::string_view kPartial = ".partial";

bool is_data_file(const std::string& name) {
  return name == kTokenizerFile || name == kClockMark || name == kBestMark || is_tensor_file(name);
}

bool is_saved_file(const std::string& name) {
  return is_data_file(name) || name == kManifestFile ||
         name == kManifestFile + std::string(kPartial);
}

bool is_link(const std::string& path) {
  std::error_code ignored;
  return !is_remote(path) && std::filesystem::is_symlink(path, ignored);
}

// Returns whether the folder had no others, and so is gone.
bool remove_saved_files(const std::string& folder) {
  const Strings names = list_directory(folder);
  if (std::ranges::all_of(names, is_saved_file)) {
    remove_tree(folder);
    return true;
  }
  for (const std::string& name : names) {
    if (is_saved_file(name)) remove_file(join_path(folder, name));
  }
  return false;
}

// Empty unless it is Weft's.
std::string manifest_text_in(const std::string& folder) {
  try {
    std::string text = read_file(join_path(folder, kManifestFile), kMaxManifestBytes);
    Manifest::from_text(text);
    return text;
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

bool is_tensor_file(std::string_view name) {
  static const RE2 kPattern(fmt::format(R"(({}|{})(-\d{{5}})?(\.part-\d{{5,}})?\.safetensors)",
                                        kParameterFiles, kOptimizerFiles));
  return RE2::FullMatch(std::string(name), kPattern);
}

bool is_pinned(const std::string& checkpoint) {
  return std::ranges::any_of(list_directory(checkpoint),
                             [](const std::string& name) { return name.starts_with(kPinPrefix); });
}

std::string CheckpointDirectory::finished(int64_t step) const {
  return join_path(path_, std::to_string(step));
}

std::string CheckpointDirectory::unfinished(int64_t step) const {
  return finished(step) + std::string(is_remote(path_) ? "" : kPartial);
}

void CheckpointDirectory::tidy() const {
  const std::vector<int64_t> complete = saved_steps(path_);
  for (const std::string& name : list_directory(path_)) {
    const std::optional<int64_t> step = parse_integer(name.substr(0, name.rfind('.')));
    if (step && unfinished(*step) == join_path(path_, name) &&
        !(is_remote(path_) && std::ranges::binary_search(complete, *step)))
      discard(*step);
  }
}

void CheckpointDirectory::begin(int64_t step) const {
  if (is_remote(path_)) return;
  std::error_code error;
  std::filesystem::create_directory(unfinished(step), error);
  if (error) fail("cannot create the folder {}: {}", unfinished(step), error.message());
}

void CheckpointDirectory::commit(int64_t step, const std::string& manifest) const {
  write_file(join_path(unfinished(step), kManifestFile), manifest);
  if (is_remote(path_)) return;
  make_way(step);
  rename_durably(unfinished(step), finished(step));
}

// A folder of the user's that has the step's name keeps its files, beside the checkpoint's.
void CheckpointDirectory::make_way(int64_t step) const {
  const std::string place = finished(step);
  const Strings names = list_directory(place);
  if (is_link(place) || is_file(place) || std::ranges::any_of(names, is_saved_file)) {
    const std::string aside = fmt::format("{}-moved-{}", place, std::random_device()());
    std::error_code error;
    std::filesystem::rename(place, aside, error);
    if (!error) log_warning("{} was in the way of a checkpoint, and is now {}", place, aside);
    return;
  }
  for (const std::string& name : names) {
    std::error_code ignored;  // The checkpoint's own rename then fails.
    std::filesystem::rename(join_path(place, name), join_path(unfinished(step), name), ignored);
  }
}

void CheckpointDirectory::discard(int64_t step) const {
  const std::string folder = unfinished(step);
  try {
    if (!is_directory(folder) || is_link(folder)) return;
    if (!is_remote(path_) || std::ranges::all_of(list_directory(folder), is_data_file))
      remove_saved_files(folder);
  } catch (const Error&) {
    // It is no checkpoint, and the next job tries again.
  }
}

// A pin may arrive at any time, so it is looked for again once the checkpoint is out of sight.
void CheckpointDirectory::remove(int64_t step) const {
  const std::string folder = finished(step);
  if (is_link(folder) || is_pinned(folder)) return;
  if (is_remote(path_)) {
    const std::string manifest = manifest_text_in(folder);  // It may have to be put back.
    if (manifest.empty()) return;
    remove_file(join_path(folder, kManifestFile));
    if (is_pinned(folder)) return write_file(join_path(folder, kManifestFile), manifest);
    remove_saved_files(folder);
    return;
  }
  if (step != trusted_ && manifest_text_in(folder).empty()) return;
  const std::string doomed = unfinished(-1 - step);
  rename_durably(folder, doomed);
  if (is_pinned(doomed) || !remove_saved_files(doomed)) rename_durably(doomed, folder);
}

}  // namespace weft
