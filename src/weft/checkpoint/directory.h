#pragma once

#include <optional>
#include <string>

namespace weft {

// The claim on a folder of checkpoints.
inline constexpr const char* kLockFile = ".lock";
// In a checkpoint that was saved by the clock, and that the next one replaces.
inline constexpr const char* kClockMark = ".saved-by-clock";
// A checkpoint stays for as long as it has a file whose name starts with this.
inline constexpr std::string_view kPinPrefix = "needed-by-";

// Whether it is the name of a file of tensors that a save writes.
bool is_tensor_file(std::string_view name);
bool is_pinned(const std::string& checkpoint);

// A folder of checkpoints, as its one writer sees it. A checkpoint appears whole: on a file system
// by a rename, and in a bucket, which has none, when its manifest is written last. Only the files
// that a save writes are ever removed.
class CheckpointDirectory {
 public:
  explicit CheckpointDirectory(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  std::string finished(int64_t step) const;
  // Where a step's files are written.
  std::string unfinished(int64_t step) const;

  // Clears what earlier jobs left unfinished.
  void tidy() const;
  // Makes unfinished(step), but never the folder itself.
  void begin(int64_t step) const;
  void commit(int64_t step, const std::string& manifest) const;
  // Removes what was written of a step, as far as it can.
  void discard(int64_t step) const;
  // Leaves alone one that is pinned, a link, or not Weft's.
  void remove(int64_t step) const;
  // Notes that this step's manifest has been verified, so that remove() need not read it.
  void trust(int64_t step) { trusted_ = step; }

 private:
  void make_way(int64_t step) const;

  std::string path_;
  std::optional<int64_t> trusted_;
};

}  // namespace weft
