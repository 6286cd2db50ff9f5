#pragma once

#include <vector>

#include "weft/base/image_geometry.h"
#include "weft/base/text.h"
#include "weft/image/picture.h"

// Each family's way to make square tiles of a picture, as its processor in Transformers has it.

namespace weft {

struct TileGrid {
  int64_t down = 1;
  int64_t across = 1;

  // A grid of several is followed by one of the whole picture.
  int64_t tiles() const { return down * across + (down * across > 1 ? 1 : 0); }
};

TileGrid grid_for(const Picture& picture, const ImageGeometry& geometry);

// That grid's, line by line.
std::vector<Pixels> tiles_of(const Picture& picture, const ImageGeometry& geometry);
// Those of several files' contents, in order.
std::vector<Pixels> tiles_of(const Strings& files, const ImageGeometry& geometry);

}  // namespace weft
