#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/backend/backend.h"
#include "weft/checkpoint/formats/tensor_store.h"
#include "weft/checkpoint/manifest.h"

namespace weft {

// The steps that have a checkpoint in a run's checkpoint_dir, in rising order. In a bucket, a
// step's folder counts only once it is complete.
std::vector<int64_t> saved_steps(const std::string& checkpoint_dir);

// The checkpoint that a path means. Throws if there is nothing at it.
std::string locate_checkpoint(const std::string& given);

// Whether there is anything on this machine for Checkpoint to open at `path`.
bool is_at_hand(const std::string& path);

// A checkpoint of Weft's, of MaxText's or of Transformers', or a bare .safetensors file.
class Checkpoint {
 public:
  enum class Kind { kWeft, kBare, kOrbax, kHuggingFace };

  // `path` may also be a run's folder or its checkpoint_dir, which mean the newest checkpoint. The
  // folder of a run that keeps its best checkpoint means that one.
  // Decoding a stack of layers takes up to `memory_bytes`, and past that a scratch file.
  explicit Checkpoint(const std::string& path, int64_t memory_bytes = kUsualMemoryBytes);
  static constexpr int64_t kUsualMemoryBytes = int64_t{8} << 30;

  // The same, with other tensors in place of its own, and perhaps under their path.
  Checkpoint with_tensors_of(std::shared_ptr<TensorStore> store,
                             const std::string& path = "") const;

  // The same, with these values in its configuration, and with that tokenizer if one is named.
  Checkpoint with_settings(const std::map<std::string, std::string>& keys,
                           const std::string& tokenizer = "") const;

  const std::string& path() const { return other_path_.empty() ? path_ : other_path_; }
  Kind kind() const { return kind_; }
  // Only Weft's have one.
  const std::optional<Manifest>& manifest() const { return manifest_; }
  // What it says of its configuration, as JSON by key.
  const std::map<std::string, std::string>& config() const {
    if (other_config_) return *other_config_;
    return manifest_ ? manifest_->config : store_->config;
  }
  // One of those. Throws if it is absent, or `checked` refuses it.
  Json saved_value(const std::string& key, FunctionRef<Json(const Json&)> checked) const;
  // The path of the tokenizer that it carries, verified; empty if there is none.
  std::string tokenizer_path() const;
  // A Hugging Face model's folder, even under an adapter; or else the tokenizer that it carries.
  std::string files_path() const;
  TensorStore& store() const { return *store_; }
  const std::shared_ptr<TensorStore>& shared_store() const { return store_; }

  bool is_quantized() const;
  std::optional<StoredQuantization> quantization_of(const std::string& tensor) const;

  // Whether it has every piece of `slots`. A rank's local checkpoint has only what that rank held.
  bool covers(const std::vector<TensorSlot>& slots) const;
  // Throws unless it has these parameters, and no others but a vision tower's.
  void check_parameters(const std::vector<TensorSlot>& slots) const {
    check_contents(kParameterFiles, slots);
  }

  // These read and verify the chunks that the slots' pieces overlap, one at a time. The checkpoint
  // must hold no tensor that `slots` lack.
  void load_parameters(const std::vector<TensorSlot>& slots, const Buffers& buffers) const {
    load(kParameterFiles, slots, buffers);
  }
  void load_optimizer(const std::vector<TensorSlot>& slots, const Buffers& buffers) const {
    load(kOptimizerFiles, slots, buffers);
  }

 private:
  void check_contents(std::string_view files, const std::vector<TensorSlot>& slots) const;
  void load(std::string_view files, const std::vector<TensorSlot>& slots,
            const Buffers& buffers) const;

  std::string path_;
  Kind kind_ = Kind::kWeft;
  std::optional<Manifest> manifest_;
  std::shared_ptr<TensorStore> store_;
  std::string other_path_;
  std::optional<std::map<std::string, std::string>> other_config_;
  std::string other_tokenizer_;
};

}  // namespace weft
