#pragma once

#include "weft/checkpoint/formats/huggingface_layout.h"

// Where PEFT keeps the tensors of an adapter.

namespace weft {

inline constexpr const char* kPeftWeightsFile = "adapter_model.safetensors";
inline constexpr std::string_view kPeftPrefix = "base_model.model.";

struct PeftTensor {
  NamedShape ours;
  std::vector<int64_t> their_shape;
  // These give DoRA's magnitudes a first axis of 1.
  TensorLayouts layouts;
};

class PeftLayouts {
 public:
  // Of `model`'s adapter on `base`, which may be null. A tied base has a head here too.
  PeftLayouts(ModelOptions model, const TensorStore* base);

  bool is_base_tied() const { return is_base_tied_; }
  // By Weft's names.
  const std::map<std::string, TensorLayouts>& weights() const { return weights_; }

  // Nothing unless Transformers holds the weight as one tensor.
  std::optional<PeftTensor> whole(const std::string& weight) const;
  // A factor or DoRA's magnitudes, by the ending of its name. Nothing unless PEFT adapts the
  // weight.
  std::optional<PeftTensor> factor(const std::string& weight, std::string_view ending,
                                   int64_t rank) const;

  // A loaded model's tensors are not always named as its files' are.
  std::string name_in_memory(const std::string& weight) const;
  // The weight that has this name in some version of Transformers; empty if none has.
  std::string weight_named(const std::string& name) const;

 private:
  bool is_base_tied_;
  bool has_towers_;
  bool nests_causal_model_;
  double embedding_scale_ = 1;
  std::map<std::string, TensorLayouts> weights_;
  std::map<std::string, std::string> by_their_name_;
};

// What follows a module's name in that of its factor.
std::string_view peft_ending(std::string_view ending, bool is_embedding);

// A name without its last level.
inline std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

}  // namespace weft
