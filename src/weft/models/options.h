#pragma once

#include <string>

#include "weft/config/config.h"
#include "weft/nn/mlp.h"
#include "weft/nn/rope.h"
#include "weft/nn/self_attention.h"

namespace weft {

struct ModelOptions {
  // Throws an Error that names the keys of a model that cannot be built.
  static ModelOptions from(const Config& config);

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
};

}  // namespace weft
