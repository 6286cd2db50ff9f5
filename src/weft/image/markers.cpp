#include "weft/image/markers.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {
namespace {

std::optional<int32_t> find_token(const Tokenizer& tokenizer, const std::string& spelling) {
  const Tokens tokens = tokenizer.encode(spelling);
  if (tokens.empty() || trim(tokenizer.decode({tokens.back()})) != spelling) return std::nullopt;
  return tokens.back();
}

int32_t required_token(const Tokenizer& tokenizer, const std::string& spelling) {
  const std::optional<int32_t> token = find_token(tokenizer, spelling);
  if (!token)
    fail("the tokenizer has no token {}, which images need; use the model's own tokenizer.json",
         spelling);
  return *token;
}

}  // namespace

std::optional<ImageMarkers> ImageMarkers::from(const std::optional<ImageOptions>& options,
                                               const Tokenizer& tokenizer) {
  return options ? std::optional(ImageMarkers(*options, tokenizer)) : std::nullopt;
}

// The filler's embedding is never used, and Gemma's SentencePiece model has no such token.
ImageMarkers::ImageMarkers(const ImageOptions& options, const Tokenizer& tokenizer)
    : geometry_(options.geometry),
      placeholder_(options.placeholder),
      mark_(is_gemma() ? "<start_of_image>" : "<|image|>"),
      mark_token_(required_token(tokenizer, mark_)),
      start_(is_gemma() ? mark_token_ : required_token(tokenizer, "<|image_start|>")),
      end_(required_token(tokenizer, is_gemma() ? "<end_of_image>" : "<|image_end|>")),
      filler_(is_gemma() ? find_token(tokenizer, "<image_soft_token>").value_or(start_)
                         : required_token(tokenizer, "<|patch|>")) {
  if (is_gemma()) return;
  tile_gap_ = required_token(tokenizer, "<|tile_x_separator|>");
  line_end_ = required_token(tokenizer, "<|tile_y_separator|>");
}

std::string ImageMarkers::missing_marks(std::string text, int64_t images) const {
  text = replace_all(text, placeholder_, mark_);
  const int64_t marked_bytes = std::ssize(text) - std::ssize(replace_all(text, mark_, ""));
  std::string marks;
  for (int64_t count = marked_bytes / std::ssize(mark_); count < images; ++count) marks += mark_;
  return marks;
}

// Gemma's blank lines go in as text, since they merge with the line breaks around them.
std::string ImageMarkers::prepared(std::string text) const {
  text = replace_all(text, placeholder_, mark_);
  if (is_gemma()) text = replace_all(text, mark_, "\n\n" + mark_ + "<end_of_image>\n\n");
  return text;
}

void ImageMarkers::append_image(const TileGrid& grid, Spread& spread) const {
  Tokens& tokens = spread.tokens;
  const auto append_tile = [&] {
    spread.tile_starts.push_back(std::ssize(tokens));
    tokens.insert(tokens.end(), geometry_.tokens(), filler_);
  };
  tokens.push_back(start_);
  if (is_gemma()) return append_tile();
  for (int64_t tile = 1; tile < grid.tiles(); ++tile) {
    append_tile();
    tokens.push_back(tile % grid.across == 0 ? line_end_ : tile_gap_);
  }
  tokens.push_back(mark_token_);
  append_tile();
  tokens.push_back(end_);
}

ImageMarkers::Spread ImageMarkers::spread(const Tokens& tokens,
                                          const std::vector<TileGrid>& grids) const {
  if (const auto marks = std::ranges::count(tokens, mark_token_); marks != std::ssize(grids))
    fail("the text has a place for {} image(s), and there are {}", marks, grids.size());
  Spread result;
  auto grid = grids.begin();
  for (int64_t index = 0; index < std::ssize(tokens); ++index) {
    tokens[index] == mark_token_ ? append_image(*grid++, result)
                                 : result.tokens.push_back(tokens[index]);
    result.origins.resize(result.tokens.size(), index);
  }
  return result;
}

PlacedTiles ImageMarkers::place(Tokens& tokens, const Strings& files, int64_t most_tokens) const {
  PlacedTiles tiles;
  std::vector<TileGrid> grids;
  for (size_t index = 0; index < files.size(); ++index) {
    if (std::ssize(tiles) * geometry_.tokens() > most_tokens)
      fail(
          "the images take more than the limit of {} tokens; send fewer, or raise "
          "max_target_length",
          most_tokens);
    const Picture picture = decode_image(files, index);
    grids.push_back(grid_for(picture, geometry_));
    for (Pixels& pixels : tiles_of(picture, geometry_))
      tiles.push_back({0, std::make_shared<const Pixels>(std::move(pixels))});
  }
  Spread all = spread(tokens, grids);
  for (size_t index = 0; index < tiles.size(); ++index) tiles[index].start = all.tile_starts[index];
  tokens = std::move(all.tokens);
  return tiles;
}

Picture decode_image(const Strings& files, size_t index) {
  return with_context([&] { return decode_picture(files[index]); }, "image {}", index + 1);
}

}  // namespace weft
