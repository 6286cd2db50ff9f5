#pragma once

#include "weft/models/huggingface.h"

namespace weft {

// Builds a family's list of tensor pairs. It may name tensors that a model lacks.
class TensorTable {
 public:
  // Their norms multiply by their weights plus `their_one`.
  explicit TensorTable(const ModelOptions& model, double their_one = 0)
      : model_(model), their_one_(their_one) {}

  // Later names are within a layer of this stack, which starts as "layers" and "model.layers".
  void enter(const std::string& stack, const std::string& their_stack, int64_t layer_step = 1,
             int64_t first_layer = 0);

  TensorPair& add(const std::string& name, const std::string& their_name, int input_axes = 0,
                  TensorPair::Arrangement arrangement = TensorPair::Arrangement::kLinear);
  void norm(const std::string& name, const std::string& their_name);
  // The two norms of Llama's layer.
  void pre_norms();
  // `their_scale` is that of their scores; 0 stands for 1 / sqrt(head_dim).
  void attention(const std::string& name = "self_attention", double their_scale = 0);
  void mlp(const std::string& name = "mlp", const std::string& their_name = "mlp");
  // The router, and a tensor for each expert's gate, up and down projection.
  void experts(const std::string& name, const std::string& their_name = "mlp",
               const Strings& parts = {"gate_proj", "up_proj", "down_proj"});
  // Experts that they hold in two tensors, with the gate and up projections in one.
  void fused_experts(const std::string& name, const std::string& their_name,
                     TensorPair::Arrangement arrangement);

  // With the embedding, the last norm and the output weights. They multiply what they embed by
  // `embedding_scale`.
  std::vector<TensorPair> finish(double embedding_scale = 1,
                                 const std::string& embedding = "model.embed_tokens",
                                 const std::string& last_norm = "model.norm");

 private:
  void scaled_norm(const std::string& name, const std::string& their_name, double scale);

  const ModelOptions& model_;
  double their_one_;
  TensorPair layer_ = {"decoder.layers_*.", "model.layers.*."};
  std::vector<TensorPair> pairs_;
};

}  // namespace weft
