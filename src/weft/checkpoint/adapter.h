#pragma once

#include "weft/checkpoint/fingerprint.h"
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
  // Throws if it was trained on other weights than these, or than those they were quantized from.
  void require_base(const Checkpoint& weights, Processes& processes = Processes::alone()) const;

  std::string path;
  int64_t rank;
  double alpha;
  std::string owners;  // For lora.lora_module_path.
  std::optional<WeightsIdentity> base;
  std::vector<NamedShape> factors;
  std::shared_ptr<TensorStore> store;
};

// The weights that `owner` was trained on, from their path or else from `fallback`. Throws if they
// are gone or have changed.
Checkpoint open_base(const WeightsIdentity& base, const std::string& owner,
                     const std::string& fallback = "", Processes& processes = Processes::alone());

// A whole model's weights. If the path is an adapter's, they are its base's with it added in.
Checkpoint open_weights(const std::string& path,
                        int64_t memory_bytes = Checkpoint::kUsualMemoryBytes);
// Those at `path`, with the adapter of lora.lora_restore_path added in too.
Checkpoint open_weights(const std::string& path, const Config& config,
                        int64_t memory_bytes = Checkpoint::kUsualMemoryBytes);

// The model against which the run of DPO at `path` measured itself. Throws if it is no such run.
Checkpoint open_reference(const std::string& path);

}  // namespace weft
