#include "weft/image/tiling.h"

#include <algorithm>
#include <tuple>

namespace weft {
namespace {

// As large as it fits the grid, in proportion; but it is enlarged no further than to one tile.
Picture fitted(const Picture& picture, const TileGrid& grid, int64_t tile) {
  const int64_t height = std::clamp(picture.height, tile, grid.down * tile);
  const int64_t width = std::clamp(picture.width, tile, grid.across * tile);
  const double down = static_cast<double>(height) / static_cast<double>(picture.height);
  const double across = static_cast<double>(width) / static_cast<double>(picture.width);
  const auto scaled = [&](int64_t side, int64_t most) {
    return std::clamp<int64_t>(
        static_cast<int64_t>(static_cast<double>(side) * std::min(down, across)), 1, most);
  };
  return across < down ? resized(picture, scaled(picture.height, height), width)
                       : resized(picture, height, scaled(picture.width, width));
}

// Black past the picture's edges.
Pixels tile_at(const Picture& picture, int64_t top, int64_t left, int64_t tile) {
  Pixels pixels(3 * tile * tile);
  const int64_t columns = std::min(tile, picture.width - left);
  for (int64_t line = 0; columns > 0 && line < std::min(tile, picture.height - top); ++line)
    std::copy_n(&picture.pixels[3 * ((top + line) * picture.width + left)], 3 * columns,
                &pixels[3 * line * tile]);
  return pixels;
}

}  // namespace

// The grid that enlarges the picture least, or else shrinks it least; and of those the smallest.
TileGrid grid_for(const Picture& picture, const ImageGeometry& geometry) {
  const auto cost = [&](const TileGrid& grid) {
    const double scale = std::min(
        static_cast<double>(grid.down * geometry.tile) / static_cast<double>(picture.height),
        static_cast<double>(grid.across * geometry.tile) / static_cast<double>(picture.width));
    return std::tuple(scale < 1, scale < 1 ? -scale : scale, grid.down * grid.across);
  };
  TileGrid best;
  if (geometry.family == ImageGeometry::Family::kGemma3) return best;
  for (int64_t down = 1; down <= ImageGeometry::kLargestGrid; ++down) {
    for (int64_t across = 1; down * across <= ImageGeometry::kLargestGrid; ++across) {
      if (cost({down, across}) < cost(best)) best = {down, across};
    }
  }
  return best;
}

std::vector<Pixels> tiles_of(const Picture& picture, const ImageGeometry& geometry) {
  const int64_t tile = geometry.tile;
  std::vector<Pixels> tiles;
  if (geometry.family == ImageGeometry::Family::kLlama4) {
    const TileGrid grid = grid_for(picture, geometry);
    const Picture canvas = fitted(picture, grid, tile);
    for (int64_t index = 0; index < grid.down * grid.across; ++index)
      tiles.push_back(
          tile_at(canvas, index / grid.across * tile, index % grid.across * tile, tile));
    if (tiles.size() == 1) return tiles;
  }
  tiles.push_back(resized(picture, tile, tile).pixels);
  return tiles;
}

std::vector<Pixels> tiles_of(const Strings& files, const ImageGeometry& geometry) {
  std::vector<Pixels> tiles;
  for (const std::string& file : files)
    std::ranges::move(tiles_of(decode_picture(file), geometry), std::back_inserter(tiles));
  return tiles;
}

}  // namespace weft
