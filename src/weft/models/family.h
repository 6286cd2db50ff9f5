#pragma once

#include "weft/models/blocks.h"
#include "weft/models/huggingface.h"

namespace weft {

// What a value of decoder_block stands for.
struct Family {
  std::string block;
  // Adds what is its own to the options that every family has.
  void (*configure)(ModelKeys& keys, ModelOptions& model);
  Block* layer;
  // Its kinds of model in Transformers. It is exported as the first that suits it.
  std::vector<HuggingFaceFamily> in_transformers;
};

using Families = std::vector<Family>;

const Families& all_families();
const Family& family_of(const std::string& block);

// For a family of your own. Call it before any configuration is read.
void add_family(Family family);

// Each has a file of its own.
Families deepseek_families();
Families envy_families();
Families gemma_families();
Families gpt3_families();
Families gpt_oss_families();
Families llama_families();
Families llama4_families();
Families olmo3_families();
Families qwen_families();
Families qwen3_next_families();

// Parts of a configure() that several families share.

// attention_type and MoBA, for a family whose layers all attend alike.
void configure_attention(ModelKeys& keys, ModelOptions& model);
// All but the last layer in every `period` have the sliding window.
void configure_windows(ModelKeys& keys, ModelOptions& model, int64_t period);
// Scores are divided by the root of head_dim.
void scale_scores(ModelOptions& model);
// Experts in every layer, as wide as the key says.
void configure_experts(ModelKeys& keys, ModelOptions& model, const std::string& width_key);

// The fields of Qwen's experts.
void translate_qwen_experts(Translation& translation);

// The routed experts, as "MoeBlock_0", plus the shared ones.
Tensor routed_and_shared(const Scope& scope, const Tensor& x, const Sequence& sequence,
                         const ModelOptions& model);

// Llama's layer, around any attention and any MLP.
using Sublayer = std::function<Tensor(const Tensor& normed)>;
Tensor pre_norm_layer(const Scope& scope, const Tensor& x, const ModelOptions& model,
                      const Sublayer& attend, const Sublayer& transform);
// The same with Llama's own attention and MLP, or `mixture` in a layer that has experts.
Tensor llama_layer(const Scope& scope, const Tensor& x, const Sequence& sequence,
                   const ModelOptions& model, const Sublayer& mixture);

}  // namespace weft
