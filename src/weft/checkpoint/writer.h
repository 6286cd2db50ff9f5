#pragma once

#include <future>
#include <optional>
#include <string>
#include <vector>

#include "weft/backend/backend.h"
#include "weft/checkpoint/directory.h"
#include "weft/checkpoint/manifest.h"
#include "weft/cluster/processes.h"

namespace weft {

struct CheckpointOptions {
  std::string directory;
  std::optional<int64_t> keep;
  bool in_background;
  // The directory is this rank's own, and gets all that the rank holds. Otherwise every rank sees
  // the directory, and writes the parts of which it holds the first copy.
  bool is_local = false;
};

struct CheckpointContents {
  std::vector<TensorSlot> parameters;
  std::vector<TensorSlot> optimizer;
  std::string tokenizer;  // The file's contents, if there is one.
};

// The only writer of a directory of checkpoints. A checkpoint appears whole, and older ones go only
// after that. Every rank makes the same calls.
class CheckpointWriter {
 public:
  // Throws if the directory cannot be written, or another job holds it.
  CheckpointWriter(CheckpointOptions options, CheckpointContents contents, Processes& processes);

  // The writer fills in the manifest's tensors and checksums. On return the buffers may change.
  void save(Manifest manifest, const Buffers& buffers);

  // Rethrows the failure of a save in the background: if it has ended, or once it has.
  void check();
  void wait();
  // Throws on every rank if the directory is no longer this job's.
  void require_folder() const;

 private:
  struct PlannedChunk {
    const TensorSlot* slot;
    Chunk chunk;
  };
  using ChunkReader = std::function<std::span<const std::byte>(size_t index)>;

  bool commits() const { return options_.is_local || processes_.rank() == 0; }
  Channel channel() const {
    return options_.is_local ? Channel::kLocalCheckpoint : Channel::kCheckpoint;
  }
  void take_directory();
  void plan(const std::string& prefix, const std::vector<TensorSlot>& slots);
  std::vector<std::byte> copy_of(size_t index, const Buffers& buffers) const;
  void write(Manifest manifest, const ChunkReader& read) const;
  Manifest write_chunks(const std::string& directory, const ChunkReader& read) const;
  void commit(Manifest manifest) const;

  CheckpointOptions options_;
  CheckpointContents contents_;
  Processes& processes_;
  std::vector<PlannedChunk> chunks_;
  CheckpointDirectory directory_;
  std::future<void> pending_;
};

}  // namespace weft
