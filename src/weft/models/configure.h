#pragma once

#include "weft/models/keys.h"
#include "weft/models/options.h"

// Parts of a configure() that several families share.
namespace weft {

// attention_type and MoBA, for a family whose layers all attend alike.
void configure_attention(ModelKeys& keys, ModelOptions& model);
// All but the last layer in every `period` have the sliding window.
void configure_windows(ModelKeys& keys, ModelOptions& model, int64_t period);
// Scores are divided by the root of head_dim.
void scale_scores(ModelOptions& model);
// Experts in every layer, as wide as the key says.
void configure_experts(ModelKeys& keys, ModelOptions& model, const std::string& width_key);

}  // namespace weft
