#pragma once

#include "weft/nn/sequence.h"

namespace weft {

// Qwen3-Next's gated delta net: linear attention, whose state does not grow with the text.
struct DeltaNetOptions {
  int64_t key_heads;
  int64_t value_heads;  // Consecutive ones share a key head.
  int64_t key_features;
  int64_t value_features;
  int64_t taps;  // Of its causal convolution.
  int64_t chunk;
  bool normalizes_keys;  // And queries.
  float norm_epsilon;

  bool operator==(const DeltaNetOptions&) const = default;
};

Tensor gated_delta_net(const Scope& scope, const Tensor& x, const Sequence& sequence,
                       const DeltaNetOptions& options);

}  // namespace weft
