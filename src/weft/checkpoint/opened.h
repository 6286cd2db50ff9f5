#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "weft/checkpoint/reader.h"

namespace weft {

// The checkpoints that one job has opened. A path is opened once, so a run's folder means the same
// step throughout, though that run may save another. Copies share them, and are for one thread.
class OpenCheckpoints {
 public:
  OpenCheckpoints() = default;
  // As for Checkpoint.
  explicit OpenCheckpoints(int64_t memory_bytes) : memory_bytes_(memory_bytes) {}

  const Checkpoint& at(const std::string& path) const;
  // Of a run's checkpoint_dir, as it was when this was first asked.
  const std::optional<Checkpoint>& newest_in(const std::string& directory) const;

  // Closes their files and frees their caches, once the weights are loaded. They can be read again.
  void release() const;
  // Has that one opened anew, after more of its files were downloaded.
  void forget(const Checkpoint& checkpoint) const;

 private:
  struct Found {
    std::map<std::string, std::shared_ptr<const Checkpoint>> by_path;
    std::map<std::string, std::optional<Checkpoint>> newest;
  };

  int64_t memory_bytes_ = Checkpoint::kUsualMemoryBytes;
  std::shared_ptr<Found> found_ = std::make_shared<Found>();
};

}  // namespace weft
