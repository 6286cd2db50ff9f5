#pragma once

#include "weft/config/config.h"
#include "weft/graph/target.h"
#include "weft/models/keys.h"
#include "weft/models/tuning.h"
#include "weft/models/vision.h"
#include "weft/nn/delta_net.h"
#include "weft/nn/latent_attention.h"
#include "weft/nn/mixture.h"
#include "weft/nn/mlp.h"
#include "weft/nn/rope.h"
#include "weft/nn/self_attention.h"

namespace weft {

// The type that a key such as `dtype` names, or float32 on a back end that has no other.
DType dtype_of(const Config& config, const std::string& key, const Target& target);

// What sets a layer apart from the others of its model.
struct LayerKind {
  bool is_local = true;  // It has the model's window or chunks, if there are any.
  bool rotates = true;
  bool has_experts = false;
  bool is_recurrent = false;

  bool operator==(const LayerKind&) const = default;
};

struct ModelOptions {
  // Throws an Error that names the keys of a model that cannot be built.
  static ModelOptions from(const Config& config, const Target& target = {});
  static ModelOptions from(ModelKeys& keys);
  // The same with its tuning, which other jobs do without.
  static ModelOptions for_training(const Config& config, const Target& target = {});

  bool has_attention() const { return !block.starts_with("simple"); }
  bool has_experts() const { return mixture.router.experts > 1; }
  NormOptions norm() const { return {norm_epsilon, norm_kind}; }
  // As a layer of that kind sees them.
  ModelOptions for_layer(const LayerKind& own) const;

  std::string block;
  int64_t vocab;
  int64_t embed;
  LayerStack layers;  // Without the dense first ones.
  AttentionOptions attention;
  RopeOptions rope;
  MlpOptions mlp;
  float norm_epsilon;
  bool tied;
  bool scales_tied_logits;
  Precision precision;
  DType logits_operands = DType::kFloat32;

  std::vector<LayerKind> cycle = {{}};  // The layers repeat it.
  LayerKind kind;                       // Of the layer at hand.
  std::string stack_name = "layers";
  int64_t dense_first_layers = 0;
  int64_t prediction_layers = 0;  // For multi-token prediction.

  NormOptions::Kind norm_kind = NormOptions::Kind::kRms;
  bool norms_attention_output = false;
  bool norms_mlp_output = false;
  float logits_soft_cap = 0;

  int64_t learned_positions = 0;
  int64_t rotated_features = 0;           // Of a head.
  std::optional<RopeOptions> local_rope;  // For layers with a sliding window.

  LatentAttentionOptions latent;
  DeltaNetOptions delta_net;
  MixtureOptions mixture;
  int64_t shared_width = 0;  // Of the experts that every token passes through, together.

  std::optional<VisionOptions> vision;
  Tuning tuning;
};

// The model that a checkpoint's keys alone make. They are JSON, and `source` is for messages.
ModelOptions model_of(const std::map<std::string, std::string>& keys, const std::string& source);

// Throws if a row would be longer than the model's learned positions.
void check_length(const Config& config);

// Throws if the user set a key of the model that its family does not read; for a key of training,
// it warns.
void check_keys_are_used(Config& config);

}  // namespace weft
