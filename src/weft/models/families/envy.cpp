// Envy: Qwen 3's attention, with experts in some layers, and perhaps a norm after them.

#include "weft/models/family.h"

namespace weft {
namespace {

void configure(ModelKeys& keys, ModelOptions& model) {
  configure_attention(keys, model);
  scale_scores(model);
  if (keys.flag("use_qk_norm")) model.attention.qk_norm = QkNorm::kPerHead;
  model.norms_mlp_output = keys.flag("use_post_ffw_norm");
  configure_experts(keys, model, "moe_mlp_dim");
  model.cycle.insert(model.cycle.begin(), keys.integer("interleave_moe_layer_step") - 1, {});
  keys.tolerate("inhomogeneous_layer_cycle_interval");
}

}  // namespace

Families envy_families() { return {{"envy", configure, pre_norm<>}}; }

}  // namespace weft
