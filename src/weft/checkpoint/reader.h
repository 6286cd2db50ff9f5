#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/backend/backend.h"
#include "weft/checkpoint/manifest.h"

namespace weft {

// The steps that have a checkpoint in a run's checkpoint_dir, in rising order.
std::vector<int64_t> saved_steps(const std::string& checkpoint_dir);

// Whether there is anything on this machine for Checkpoint to open at `path`.
bool is_at_hand(const std::string& path);

// A Weft checkpoint, or a bare .safetensors file.
class Checkpoint {
 public:
  // `path` may also be a run's folder or its checkpoint_dir, which mean the newest checkpoint.
  explicit Checkpoint(const std::string& path);

  const std::string& path() const { return path_; }
  // A bare file has none.
  const std::optional<Manifest>& manifest() const { return manifest_; }
  // The path of the tokenizer that it carries, verified; empty if there is none.
  std::string tokenizer_path() const;

  // Whether it has every piece of `slots`. A rank's local checkpoint has only what that rank held.
  bool covers(const std::vector<TensorSlot>& slots) const;

  // These read and verify the chunks that the slots' pieces overlap, one at a time. The checkpoint
  // must hold no tensor that `slots` lack.
  void load_parameters(const std::vector<TensorSlot>& slots, const Buffers& buffers) const;
  void load_optimizer(const std::vector<TensorSlot>& slots, const Buffers& buffers) const;

 private:
  void check_contents(std::string_view files, const std::vector<TensorSlot>& slots) const;
  void load(std::string_view files, const std::vector<TensorSlot>& slots,
            const Buffers& buffers) const;

  std::string path_;
  std::optional<Manifest> manifest_;
  std::map<std::string, TensorRecord> tensors_;
};

}  // namespace weft
