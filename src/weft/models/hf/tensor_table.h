#pragma once

#include "weft/models/options.h"

namespace weft {

// One of our weights, and its counterpart in Transformers.
struct TensorPair {
  // What their axes are, from ours.
  enum class Arrangement {
    kLinear,       // With `input_axes`, [outputs, inputs]; else the same.
    kInputsFirst,  // [inputs, outputs], or with no `input_axes` one axis.
    kReversed,
    kConvolution,  // [outputs, channels, lines, columns], from [lines, columns, channels, outputs].
    kEachExpert,   // One kLinear tensor for each index of the first, which stands for a "#".
    kHalf,         // The same, but ours is the `part`th half of their last axis.
    kAlternate,    // Or every second element of it, from `part` on.
  };

  // In both, a "*" stands for the layer's number.
  std::string name;
  std::string their_name;
  int input_axes = 0;  // So many of the first axes are a matmul's inputs.
  double scale = 1;    // Weft's values are theirs times this, plus `offset`.
  bool is_rotated =
      false;  // Its last axis is a head's features, of which they pair i with i + half.
  double offset = 0;
  Arrangement arrangement = Arrangement::kLinear;
  int part = 0;
  bool is_query = false;
  // Their layer's number is ours times the step, plus the first.
  int64_t layer_step = 1;
  int64_t first_layer = 0;

  // If there are any, their matrix is not kept whole, but as these: each with some of its rows.
  struct Portion {
    std::string name;
    std::vector<int64_t> rows;
  };
  std::vector<Portion> portions;
};

class Translation;

struct HuggingFaceFamily {
  std::string block;
  std::string model_type;
  std::string architecture;
  std::vector<TensorPair> (*tensors)(const ModelOptions& options);
  void (*translate)(Translation& translation);
  // Whether a model may be exported as this. Null: always.
  bool (*suits)(const ModelOptions& options) = nullptr;
  bool has_inputs_first = false;  // Its dense layers are Conv1D, with [inputs, outputs] weights.
  // With a vision tower, their text model is a module with its own head, and not only the layers.
  bool nests_causal_model = false;
};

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
  void norm(const std::string& name, const std::string& their_name, double scale = 1);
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
  const ModelOptions& model_;
  double their_one_;
  TensorPair layer_ = {"decoder.layers_*.", "model.layers.*."};
  std::vector<TensorPair> pairs_;
};

}  // namespace weft
