#pragma once

#include <optional>

#include "weft/base/image_geometry.h"
#include "weft/config/config.h"

namespace weft {

// Whether use_multimodal is on, for a family whose vision tower Weft has.
bool reads_images(const Config& config);

// Whether the user turned images off, and so means to leave out those that the data has.
inline bool declines_images(const Config& config) {
  return config.is_set("use_multimodal") && !config.flag("use_multimodal");
}

// Nothing for a model of text alone. Throws if the keys do not fit together.
std::optional<ImageGeometry> image_geometry(const Config& config);

}  // namespace weft
