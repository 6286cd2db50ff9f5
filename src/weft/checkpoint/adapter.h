#pragma once

#include "weft/checkpoint/reader.h"
#include "weft/models/options.h"

// LoRA's adapters in files, and the weights that they make together with their bases.

namespace weft {

struct Adapter {
  // Of a checkpoint of Weft's or a folder of PEFT's, for that model. `base` may be null.
  static Adapter open(const std::string& path, const ModelOptions& model, const TensorStore* base);
  // Of a checkpoint that has one.
  static Adapter of(const Checkpoint& checkpoint);

  // Fills the slots that it has a tensor for. Throws if it has one that fits none.
  void load(const std::vector<TensorSlot>& slots, const Buffers& buffers) const;
  // Says so if it was trained on other weights.
  void warn_of_other_base(const Checkpoint& weights) const;

  std::string path;
  int64_t rank;
  double alpha;
  std::string owners;  // For lora.lora_module_path.
  std::optional<BaseWeights> base;
  std::vector<NamedShape> factors;
  std::shared_ptr<TensorStore> store;
};

// The path of a checkpoint's weights, with a checksum of some of them that no format changes.
BaseWeights describe_base(const Checkpoint& checkpoint);

// The weights that `owner` was trained on, from their path or else from `fallback`. Throws if they
// are gone or have changed.
Checkpoint open_base(const BaseWeights& base, const std::string& owner,
                     const std::string& fallback = "");

// A whole model's weights. If the path is an adapter's, they are its base's with it added in.
Checkpoint open_weights(const std::string& path,
                        int64_t memory_bytes = Checkpoint::kUsualMemoryBytes);
// Those at `path`, with the adapter of lora.lora_restore_path added in too.
Checkpoint open_weights(const std::string& path, const Config& config,
                        int64_t memory_bytes = Checkpoint::kUsualMemoryBytes);

}  // namespace weft
