#pragma once

#include <optional>

#include "weft/graph/composites.h"
#include "weft/nn/scope.h"

namespace weft {

struct AttentionOptions {
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
};

// In decoding, slot i of each layer's cache holds the key and value of position i.
struct KvCache {
  int64_t capacity;
  Tensor start;  // The slot of the first of the tokens at hand.
};

// What all layers know of the tokens at hand.
struct Sequence {
  TokenPlaces places;
  RotaryTable rotary;
  std::optional<KvCache> cache;
};

Tensor self_attention(const Scope& scope, const Tensor& x, const Sequence& sequence,
                      const AttentionOptions& options);

}  // namespace weft
