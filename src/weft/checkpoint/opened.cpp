#include "weft/checkpoint/opened.h"

#include "weft/io/locations.h"
#include "weft/io/paths.h"

namespace weft {

const Checkpoint& OpenCheckpoints::at(const std::string& path) const {
  auto& known = found_->by_path;
  if (!known.contains(path)) {
    const std::string located = locate_checkpoint(path);
    const std::string place = absolute_path(located);
    if (!known.contains(place))
      known.emplace(place, std::make_shared<Checkpoint>(located, memory_bytes_));
    known.emplace(path, known.at(place));
  }
  return *known.at(path);
}

const std::optional<Checkpoint>& OpenCheckpoints::newest_in(const std::string& directory) const {
  if (!found_->newest.contains(directory)) {
    std::optional<Checkpoint> newest;
    if (const std::vector<int64_t> steps = saved_steps(directory); !steps.empty())
      newest = at(join_path(directory, std::to_string(steps.back())));
    found_->newest.emplace(directory, std::move(newest));
  }
  return found_->newest.at(directory);
}

void OpenCheckpoints::release() const {
  for (const auto& [path, checkpoint] : found_->by_path) checkpoint->store().release();
}

void OpenCheckpoints::forget(const Checkpoint& checkpoint) const {
  std::erase_if(found_->by_path,
                [&](const auto& entry) { return entry.second->path() == checkpoint.files_path(); });
}

}  // namespace weft
