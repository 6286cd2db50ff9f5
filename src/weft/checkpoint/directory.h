#pragma once

#include <optional>
#include <string>

#include "weft/io/file.h"

namespace weft {

// A folder of checkpoints, as its one writer sees it. A checkpoint appears whole: on a file system
// by a rename, and in a bucket, which has none, when its manifest is written last.
class CheckpointDirectory {
 public:
  explicit CheckpointDirectory(std::string path) : path_(std::move(path)) {}

  // Clears what earlier jobs left unfinished. Throws if the folder cannot be written, or another
  // job holds it. Returns a fresh mark, by which other ranks know that they see this folder.
  std::string take();
  bool has_mark(const std::string& mark) const;
  // A bucket has no locks, so there the newest job holds the folder, and this stops an older one.
  void require_held() const;

  std::string finished(int64_t step) const;
  // Where a step's files are written.
  std::string unfinished(int64_t step) const;
  void commit(int64_t step, const std::string& manifest) const;
  // Removes what was written of a step, as far as it can.
  void discard(int64_t step) const;
  // Leaves the checkpoints of others, such as MaxText's, alone.
  void remove(int64_t step) const;

 private:
  std::string lock_path() const;

  std::string path_;
  std::string mark_;
  std::optional<File> lock_;
};

}  // namespace weft
