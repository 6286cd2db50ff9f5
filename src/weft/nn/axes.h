#pragma once

#include "weft/graph/shape.h"

namespace weft {

inline constexpr Axis kBatch{"batch"};
inline constexpr Axis kLength{"length"};
inline constexpr Axis kKvLength{"kv_length"};
inline constexpr Axis kEmbed{"embed"};
inline constexpr Axis kHeads{"heads"};
inline constexpr Axis kKvHeads{"kv_heads"};
inline constexpr Axis kHeadDim{"head_dim"};
inline constexpr Axis kRotaryPairs{"rotary_pairs"};
inline constexpr Axis kMlp{"mlp"};
inline constexpr Axis kExperts{"experts"};
inline constexpr Axis kVocab{"vocab"};
inline constexpr Axis kLayers{"layers"};

// Where layers come in cycles, kLayers counts those, and this the like layers in a row within one.
inline constexpr Axis kLikeLayers{"like_layers"};
// A pipeline's layers, outermost first.
inline constexpr Axis kRepeats{"repeats"};
inline constexpr Axis kStages{"stages"};
inline constexpr Axis kStageLayers{"stage_layers"};

}  // namespace weft
