#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/backend/backend.h"
#include "weft/checkpoint/manifest.h"
#include "weft/nn/parameters.h"

namespace weft {

// The steps that have a checkpoint in a run's checkpoint_dir, in rising order.
std::vector<int64_t> saved_steps(const std::string& checkpoint_dir);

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

  // These verify each tensor. The file must hold exactly the tensors that `slots` name.
  void load_parameters(const std::vector<TensorSlot>& slots, const Buffers& buffers) const;
  void load_optimizer(const std::vector<TensorSlot>& slots, const Buffers& buffers) const;

 private:
  void load(const std::string& file, const std::vector<TensorSlot>& slots,
            const Buffers& buffers) const;

  std::string path_;
  std::optional<Manifest> manifest_;
};

}  // namespace weft
