#pragma once

#include <future>
#include <optional>
#include <string>
#include <vector>

#include "weft/backend/backend.h"
#include "weft/checkpoint/manifest.h"
#include "weft/io/file.h"
#include "weft/nn/parameters.h"

namespace weft {

struct CheckpointOptions {
  std::string directory;
  std::optional<int64_t> keep;
  bool in_background;
};

struct CheckpointContents {
  std::vector<TensorSlot> parameters;
  std::vector<TensorSlot> optimizer;
  std::string tokenizer;  // The file's contents, if there is one.
};

// The only writer of a run's checkpoints. A checkpoint appears whole, by a rename, and older ones
// go only after that.
class CheckpointWriter {
 public:
  // Throws if the directory cannot be written, or another job holds it.
  CheckpointWriter(CheckpointOptions options, CheckpointContents contents);

  // The writer fills in the manifest's checksums. On return the buffers may change.
  void save(Manifest manifest, const Buffers& buffers);

  // Rethrows the failure of a save in the background: if it has ended, or once it has.
  void check();
  void wait();

 private:
  using TensorReader = std::function<std::span<const std::byte>(const TensorSlot&)>;

  void write(Manifest manifest, const TensorReader& read) const;
  void remove_old() const;

  CheckpointOptions options_;
  CheckpointContents contents_;
  File lock_;
  std::future<void> pending_;
};

}  // namespace weft
