#pragma once

#include <array>
#include <memory>
#include <optional>

#include "weft/image/tiling.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// A tile, and the first of the tokens that stand for it.
struct PlacedTile {
  int64_t start;
  std::shared_ptr<const Pixels> pixels;
};
using PlacedTiles = std::vector<PlacedTile>;

struct ImageOptions {
  ImageGeometry geometry;
  std::string placeholder;  // Marks an image's place in a text, as the family's own mark does.
};

// The tokens with which a family says where its images go.
class ImageMarkers {
 public:
  // Nothing for a model of text alone. Throws if the tokenizer lacks the tokens.
  static std::optional<ImageMarkers> from(const std::optional<ImageOptions>& options,
                                          const Tokenizer& tokenizer);

  const ImageGeometry& geometry() const { return geometry_; }
  const std::string& mark() const { return mark_; }
  // For config.json: the tokens that start an image, end it, and fill it.
  std::array<int32_t, 3> tokens() const { return {start_, end_, filler_}; }

  // The marks that `text` lacks for so many images.
  std::string missing_marks(std::string text, int64_t images) const;
  // A whole prompt, ready to be tokenized.
  std::string prepared(std::string text) const;

  struct Spread {
    Tokens tokens;
    std::vector<int64_t> origins;  // Each token's index before; a mark's for all that it became.
    std::vector<int64_t> tile_starts;
  };
  // Turns each mark into its image's tokens. Throws unless there is one for each.
  Spread spread(const Tokens& tokens, const std::vector<TileGrid>& grids) const;

  // The same for files' contents, of which it also gives the tiles. It stops early, with an Error,
  // if these alone would take more than so many tokens.
  PlacedTiles place(Tokens& tokens, const Strings& files, int64_t most_tokens) const;

 private:
  ImageMarkers(const ImageOptions& options, const Tokenizer& tokenizer);

  bool is_gemma() const { return geometry_.family == ImageGeometry::Family::kGemma3; }
  void append_image(const TileGrid& grid, Spread& spread) const;

  ImageGeometry geometry_;
  std::string placeholder_;
  std::string mark_;
  int32_t mark_token_;
  int32_t start_;
  int32_t end_;
  int32_t filler_;
  // Llama 4's, between tiles and after each line of them.
  int32_t tile_gap_ = 0;
  int32_t line_end_ = 0;
};

// decode_picture(), with an error that says which image it is.
Picture decode_image(const Strings& files, size_t index);

}  // namespace weft
