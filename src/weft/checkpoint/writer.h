#pragma once

#include <future>
#include <optional>
#include <string>
#include <vector>

#include "weft/backend/backend.h"
#include "weft/checkpoint/best.h"
#include "weft/checkpoint/claim.h"
#include "weft/checkpoint/retention.h"
#include "weft/checkpoint/tensor_files.h"
#include "weft/cluster/processes.h"

namespace weft {

struct CheckpointOptions {
  std::string directory;
  Retention retention;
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
  // Throws if the directory cannot be written, another job holds it, or the ranks' pieces do not
  // make up the tensors.
  CheckpointWriter(CheckpointOptions options, CheckpointContents contents, Processes& processes);

  // If the checkpoint is of this directory, its manifest is not read again when it is removed.
  void trust(const Checkpoint& resumed);

  // The writer fills in the manifest's tensors and checksums. On return the buffers may change.
  // If the directory is no longer this job's, it saves elsewhere, and then fails to say where.
  void save(Manifest manifest, const Buffers& buffers, bool is_by_clock = false);
  // If the newest checkpoint, of this step, was saved by the clock, it becomes an ordinary one.
  void make_lasting(int64_t step);
  // Of a checkpoint that has been saved, by this job or before it.
  void keep_as_best(const BestCheckpoint& best, bool is_newest);
  void forget_best();

  bool is_busy() const;
  // Rethrows the failure of a save in the background: if it has ended, or once it has.
  void check();
  void wait();
  // Throws on every rank if the directory is no longer this job's. It asks no bucket.
  void require_folder() const;

 private:
  using ByteSink = TensorFiles::ByteSink;
  struct Save {
    Manifest manifest;
    bool is_by_clock;
    std::function<void(size_t index, ByteSink)> read_block;  // In parts, in order.
  };

  bool commits() const { return options_.is_local || processes_.rank() == 0; }
  Channel channel() const {
    return options_.is_local ? Channel::kLocalCheckpoint : Channel::kCheckpoint;
  }
  void on_committing_ranks(Channel over, FunctionRef<void()> work) const;
  void require_whole_tensors() const;
  void take_directory();
  void plan(const std::string& prefix, const std::vector<TensorSlot>& slots);
  void read_block(size_t index, const Buffers& buffers, ByteSink take) const;
  bool start_in_background(Save save, const Buffers& buffers);
  void write(const Save& save);
  [[noreturn]] void rescue(const Save& save, const std::string& cause) const;
  std::string find_refuge() const;
  std::string describe_loss() const;
  void write_to(const CheckpointDirectory& directory, const Save& save) const;
  void commit(const CheckpointDirectory& directory, Manifest manifest, bool is_by_clock) const;
  void prune(int64_t newest);

  CheckpointOptions options_;
  CheckpointContents contents_;
  Processes& processes_;
  std::map<std::string, TensorSlot> slots_;  // With one copy of each piece that this rank writes.
  TensorFiles files_;
  CheckpointDirectory directory_;
  std::optional<Claim> claim_;  // On the ranks that commit.
  std::future<void> pending_;
};

}  // namespace weft
