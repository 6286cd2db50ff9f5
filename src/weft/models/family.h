#pragma once

// All that a family is written with. docs/models.md walks through one.

#include "weft/models/configure.h"
#include "weft/models/hf/tensor_table.h"

namespace weft {

// What a value of decoder_block stands for.
struct Family {
  std::string block;
  // Adds what is its own to the defaults that every family has, and sets the cycle.
  void (*configure)(ModelKeys& keys, ModelOptions& model);
  // One layer, from the residual stream to the next.
  Tensor (*layer)(const Scope& scope, const Tensor& x, const Sequence& sequence,
                  const ModelOptions& model);
  // Its kinds of model in Transformers. It is exported as the first that suits it.
  std::vector<HuggingFaceFamily> in_transformers = {};
  // If not null, it edits `model.layers` once they are listed.
  void (*edit_layers)(ModelKeys& keys, ModelOptions& model) = nullptr;
};

using Families = std::vector<Family>;

const Families& all_families();
const Family& family_of(const std::string& block);

// For a family of your own. Call it before any configuration is read.
void add_family(Family family);

// What sets apart the families that have Llama's layer.
struct PreNormLayer {
  const char* experts = "MoeBlock_0";
  bool has_shared_experts = false;  // Those and the routed ones then lie within `experts`.
  const char* attention = "self_attention";
};
inline constexpr PreNormLayer kLlamaLayer = {};

// Attention, and then the MLP or experts, each after a norm.
Tensor pre_norm_layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
                      const ModelOptions& model, const PreNormLayer& form);

// The same, as a Family's layer.
template <const PreNormLayer& kForm = kLlamaLayer>
Tensor pre_norm(const Scope& scope, const Tensor& x, const Sequence& sequence,
                const ModelOptions& model) {
  return pre_norm_layer(scope, x, sequence, model, kForm);
}

}  // namespace weft
