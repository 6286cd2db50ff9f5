#pragma once

#include <map>
#include <memory>
#include <span>
#include <variant>

#include "weft/models/vision.h"
#include "weft/nn/delta_net.h"
#include "weft/nn/latent_attention.h"
#include "weft/nn/mixture.h"
#include "weft/nn/mlp.h"
#include "weft/nn/rope.h"
#include "weft/nn/scope.h"
#include "weft/nn/self_attention.h"

namespace weft {

// What a run changes of its model, and how. By default that is every weight.
struct Tuning {
  // Sets what is frozen, and each unit.
  void apply(Parameters& parameters) const;

  std::shared_ptr<const Adapters> adapters;  // If there are any, what they leave out is frozen.
  std::vector<NamePattern> trained;          // If there are any, so is whatever matches none.
  bool freezes_vision_encoder = false;
  bool keeps_reference = false;         // DPO's, which also takes a forward pass.
  std::map<std::string, double> units;  // By name, where not 1.
};

class ModelKeys;

// An entry of a family's pattern: which of the model's defaults a layer's spec is made from.
struct LayerKind {
  bool is_local = true;  // It has the model's window or chunks, if there are any.
  bool rotates = true;
  bool has_experts = false;
  bool is_recurrent = false;

  bool operator==(const LayerKind&) const = default;
};

// All that may differ from one layer of a model to the next.
struct LayerSpec {
  // The last stands for a recurrent mixer of the family's own.
  using Mixer =
      std::variant<AttentionOptions, LatentAttentionOptions, DeltaNetOptions, std::monostate>;

  std::string stack;  // Its weights are named after this, and after its number in that stack.
  LayerKind kind;     // That it was made from. To change a layer, edit the fields below.
  Mixer mixer;
  RopeOptions rope;
  std::optional<int64_t> rotated_features;  // If RoPE leaves some of an attention head's alone.
  MlpOptions mlp;
  std::optional<MixtureOptions> experts;
  int64_t shared_width = 0;

  bool operator==(const LayerSpec&) const = default;
};

struct ModelOptions {
  bool has_experts() const { return mixture.router.experts > 1; }
  NormOptions norm() const { return {norm_epsilon, norm_kind}; }
  const RopeOptions& rope_for(const AttentionOptions& own) const {
    return own.pattern.window > 0 && local_rope ? *local_rope : rope;
  }

  // What the defaults give a layer of that kind.
  LayerSpec spec_of(const LayerKind& own) const;
  // As a layer of that kind sees them, and as the layer with that spec does.
  ModelOptions for_layer(const LayerKind& own) const;
  ModelOptions with_spec(const LayerSpec& spec) const;

  // The layers of one stack, which must lie together.
  std::span<const LayerSpec> layers_of(const std::string& stack) const;
  // The fewest layers with which they repeat: in the main stack, a multiple of the cycle.
  int64_t period_of(const std::string& stack) const;

  std::string block;
  int64_t vocab;
  int64_t embed;
  std::vector<LayerSpec> layers;
  std::string stack_name = "layers";  // Of the main stack.
  Shape pipeline;                     // Of its first layers, as in LayerStack.
  int64_t prediction_layers = 0;      // For multi-token prediction. They are like the cycle's last.

  // The pattern and the defaults from which `layers` is made. A layer function finds its own spec
  // in their place.
  std::vector<LayerKind> cycle = {{}};
  LayerKind kind;  // Of the layer at hand.
  bool has_attention = true;
  AttentionOptions attention;
  LatentAttentionOptions latent;  // If it has heads, it takes the place of `attention`.
  DeltaNetOptions delta_net;      // If it has heads, it is the recurrent layers' mixer.
  RopeOptions rope;
  std::optional<RopeOptions> local_rope;  // For layers with a sliding window.
  int64_t rotated_features = 0;           // Of a head.
  MlpOptions mlp;
  MixtureOptions mixture;
  int64_t shared_width = 0;  // Of the experts that every token passes through, together.

  float norm_epsilon;
  NormOptions::Kind norm_kind = NormOptions::Kind::kRms;
  bool norms_attention_output = false;
  bool norms_mlp_output = false;

  int64_t learned_positions = 0;
  bool tied;
  bool scales_tied_logits;
  float logits_soft_cap = 0;
  DType logits_operands = DType::kFloat32;

  Precision precision;
  std::optional<VisionOptions> vision;
  Tuning tuning;
};

// In float32, and with no tuning. Throws an Error that names the keys of one that cannot be built.
ModelOptions read_model(ModelKeys& keys);

// The model that a checkpoint's keys alone make. They are JSON, and `source` is for messages.
ModelOptions model_of(const std::map<std::string, std::string>& keys, const std::string& source);

}  // namespace weft
