#include "weft/checkpoint/formats/peft_layout.h"

#include "weft/checkpoint/adapter.h"
#include "weft/checkpoint/formats/huggingface_weights.h"
#include "weft/models/hf/vision_towers.h"

namespace weft {
namespace {

// Transformers 5 renames Mixtral's block as it loads.
std::string with_mlp_for_mixture(const std::string& name) {
  return replace_all(name, ".block_sparse_moe.", ".mlp.");
}

}  // namespace

PeftLayouts::PeftLayouts(ModelOptions model, const TensorStore* base)
    : is_base_tied_(base == nullptr ? model.tied : is_tied(*base)),
      has_towers_(model.vision || (base != nullptr && base->has_towers)),
      nests_causal_model_(huggingface_family(model.block).nests_causal_model) {
  model.tied = is_base_tied_;
  weights_ = huggingface_layouts(model, base == nullptr ? 1 : base->query_scale);
  for (const TensorPair& pair : huggingface_tensors(model)) {
    if (pair.name == kEmbeddingName) embedding_scale_ = pair.scale;
    // Their last norm holds whatever scales tied logits, and an untied head of ours holds it.
    if (pair.name == "decoder.decoder_norm.scale")
      weights_.try_emplace(kHeadName, TensorPair{kHeadName, "lm_head.weight", 1, 1 / pair.scale},
                           std::vector{model.embed, model.vocab}, false);
  }
  for (const auto& [name, layouts] : weights_)
    by_their_name_[with_mlp_for_mixture(layouts.theirs().name)] = name;
}

std::optional<PeftTensor> PeftLayouts::whole(const std::string& weight) const {
  const auto found = weights_.find(weight);
  if (found == weights_.end()) return std::nullopt;
  const TensorLayouts& own = found->second;
  if (own.experts() > 0 || !own.portions().empty() ||
      own.theirs().whole().elements() != own.ours().whole().elements())
    return std::nullopt;
  return PeftTensor{own.ours(), own.theirs().shape, own};
}

std::optional<PeftTensor> PeftLayouts::factor(const std::string& weight, std::string_view ending,
                                              int64_t rank) const {
  const auto found = weights_.find(weight);
  if (found == weights_.end()) return std::nullopt;
  // An embedding's factors are those of a matrix whose inputs are the tokens.
  const TensorLayouts matrix =
      weight == kEmbeddingName
          ? TensorLayouts({"table.kernel", "table.weight", 1, embedding_scale_},
                          found->second.ours().shape, false)
          : found->second;
  const bool is_magnitude = ending == kAdapterMagnitude;
  const std::optional<TensorLayouts> own =
      matrix.of_factor(ending != kAdapterDown, is_magnitude ? 1 : rank);
  if (!own) return std::nullopt;
  PeftTensor tensor = {
      {weight + std::string(ending), own->ours().shape}, own->theirs().shape, *own};
  if (is_magnitude) {
    tensor.ours.shape.erase(tensor.ours.shape.begin());
    tensor.their_shape.pop_back();
  }
  return tensor;
}

std::string PeftLayouts::name_in_memory(const std::string& weight) const {
  constexpr std::string_view kSiglip = "vision_tower.vision_model.";
  std::string name = with_mlp_for_mixture(weights_.at(weight).theirs().name);
  if (name.starts_with(kSiglip)) return "model.vision_tower." + name.substr(kSiglip.size());
  if (!has_towers_ || name_in_tower(name)) return name;
  if (nests_causal_model_) return "language_model." + name;
  return name.starts_with("model.") ? name.insert(name.find('.'), ".language_model") : name;
}

std::string PeftLayouts::weight_named(const std::string& name) const {
  const auto found = by_their_name_.find(
      with_mlp_for_mixture(name_in_tower(name).value_or(name_in_text_model(name).value_or(name))));
  return found == by_their_name_.end() ? "" : found->second;
}

std::string_view peft_ending(std::string_view ending, bool is_embedding) {
  if (ending == kAdapterDown) return is_embedding ? ".lora_embedding_A" : ".lora_A.weight";
  if (ending == kAdapterUp) return is_embedding ? ".lora_embedding_B" : ".lora_B.weight";
  return ".lora_magnitude_vector";
}

}  // namespace weft
