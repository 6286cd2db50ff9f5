#pragma once

#include <string>

#include "weft/config/config.h"
#include "weft/graph/target.h"
#include "weft/nn/mlp.h"
#include "weft/nn/rope.h"
#include "weft/nn/self_attention.h"

namespace weft {

// The type that a key such as `dtype` names, or float32 on a back end that has no other.
DType dtype_of(const Config& config, const std::string& key, const Target& target);

struct ModelOptions {
  // Throws an Error that names the keys of a model that cannot be built.
  static ModelOptions from(const Config& config, const Target& target = {});

  bool has_attention() const { return !block.starts_with("simple"); }

  std::string block;
  int64_t vocab;
  int64_t embed;
  LayerStack layers;
  AttentionOptions attention;
  RopeOptions rope;
  MlpOptions mlp;
  float norm_epsilon;
  bool tied;
  bool scales_tied_logits;
  Precision precision;
  DType logits_operands = DType::kFloat32;
};

}  // namespace weft
