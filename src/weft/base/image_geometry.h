#pragma once

#include <cstdint>

namespace weft {

// How images become tokens, which a model and its data must agree on. An image is cut into square
// tiles, a tile into square patches, and a square of patches makes a token.
struct ImageGeometry {
  enum class Family { kGemma3, kLlama4 };
  static constexpr int64_t kChannels = 3;
  static constexpr int64_t kLargestGrid = 16;  // Of Llama 4's tiles, beside the one of the whole.

  int64_t patches_across() const { return tile / patch; }
  int64_t patches() const { return patches_across() * patches_across(); }
  int64_t tokens() const { return patches() / (pool * pool); }  // Of a tile.
  int64_t values() const { return tile * tile * kChannels; }

  Family family;
  int64_t tile;   // In pixels.
  int64_t patch;  // In pixels.
  int64_t pool;   // In patches.
  // What a row of training has room for.
  int64_t images_in_row;
  int64_t tiles_in_row;
};

}  // namespace weft
