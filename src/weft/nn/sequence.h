#pragma once

#include <optional>

#include "weft/graph/composites.h"
#include "weft/nn/axes.h"
#include "weft/nn/scope.h"

namespace weft {

// In decoding, slot i of each layer's cache holds the key and value of position i.
struct KvCache {
  int64_t capacity;
  Tensor start;  // The slot of the first of the tokens at hand.
  Tensor count;  // How many of those are real, before padding. None: all.
};

// What all layers know of the tokens at hand.
struct Sequence {
  TokenPlaces places;
  RotaryTable rotary;
  std::optional<KvCache> cache;
  RotaryTable local_rotary;  // For layers with a sliding window, if they have their own.
};

inline constexpr AttentionAxes kAttentionAxes = {kBatch,    kLength,  kHeads,
                                                 kKvLength, kKvHeads, kHeadDim};

// Something of each token, for every token that those at hand may attend to: along kKvLength, and
// in decoding from the scope's state of that name.
Tensor of_keys(const Scope& scope, const std::string& name, const Tensor& fresh,
               const Sequence& sequence);

TokenPlaces key_places(const Sequence& sequence);

}  // namespace weft
