#pragma once

#include <cstdint>
#include <optional>

#include "weft/config/config.h"

namespace weft {

inline constexpr const char* kImagesSection = "Images";

// Whether use_multimodal is on, for a family whose vision tower Weft has.
bool reads_images(const Config& config);

// Whether the user turned images off, and so means to leave out those that the data has.
inline bool declines_images(const Config& config) {
  return config.is_set("use_multimodal") && !config.flag("use_multimodal");
}

inline constexpr const char* kImagesAreNotRead =
    "this run reads no images. They need use_sft=true use_multimodal=true, with Gemma 3 or Llama "
    "4; for the text alone, set use_multimodal=false";

// How images become tokens, which a model and its data must agree on. An image is cut into square
// tiles, a tile into square patches, and a square of patches makes a token.
struct ImageGeometry {
  enum class Family { kGemma3, kLlama4 };
  static constexpr int64_t kChannels = 3;
  static constexpr int64_t kLargestGrid = 16;  // Of Llama 4's tiles, beside the one of the whole.

  // Nothing for a model of text alone. Throws if the keys do not fit together.
  static std::optional<ImageGeometry> from(const Config& config);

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
