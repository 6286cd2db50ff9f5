#include "weft/config/images.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/io/json.h"

namespace weft {
namespace {

const std::string& tower_of(const Config& config) {
  const std::string& named = config.text("vision_encoder_block");
  return named == "none" ? config.text("decoder_block") : named;
}

void require(bool holds, const Config& config, const Strings& keys, std::string_view rule) {
  if (holds) return;
  Strings cited;
  for (const std::string& key : keys) cited.push_back(config.cite(key));
  fail("{}: {}", join(cited, ", "), rule);
}

int64_t gemma_pool(const Config& config, int64_t patches_across) {
  constexpr int64_t kUsualTokens = 256;
  const int64_t given = config.integer("vision_output_length");
  const int64_t tokens = given > 0 ? given : kUsualTokens;
  const int64_t across = std::llround(std::sqrt(tokens));
  require(
      across * across == tokens && patches_across % across == 0, config,
      {"vision_output_length", "image_size_for_vit", "patch_size_for_vit"},
      fmt::format("an image's {} tokens must be a square whose side divides its {} patches across",
                  tokens, patches_across));
  return patches_across / across;
}

int64_t llama_pool(const Config& config, int64_t patches_across) {
  const double inverse = 1 / config.real("pixel_shuffle_ratio_for_vit");
  const int64_t pool = std::llround(inverse);
  require(static_cast<double>(pool) == inverse && patches_across % pool == 0, config,
          {"pixel_shuffle_ratio_for_vit", "image_size_for_vit", "patch_size_for_vit"},
          "the ratio's inverse must divide the patches across a tile");
  return pool;
}

}  // namespace

bool reads_images(const Config& config) {
  return config.flag("use_multimodal") && contains({"gemma3", "llama4"}, tower_of(config));
}

std::optional<ImageGeometry> image_geometry(const Config& config) {
  using Family = ImageGeometry::Family;
  constexpr int64_t kLargestTile = 4096;
  if (!reads_images(config)) return std::nullopt;
  require(tower_of(config) == config.text("decoder_block"), config,
          {"vision_encoder_block", "decoder_block"},
          "a tower goes with the decoder of its own family");
  const bool is_gemma = tower_of(config) == "gemma3";
  const Json& size = config.value("image_size_for_vit");
  const int64_t patch = config.integer("patch_size_for_vit");
  require(size.is_number_integer() && size > 0 && size <= kLargestTile &&
              size.get<int64_t>() % patch == 0,
          config, {"image_size_for_vit", "patch_size_for_vit"},
          fmt::format("the size must be one number, up to {}, and a multiple of the patch",
                      kLargestTile));
  const int64_t tile = size;
  for (const auto& [key, value] :
       {std::pair("conv_stride_for_vit", patch), {"tile_size_for_vit", tile}}) {
    const bool is_chosen = config.is_set(key) && config.origin(key).layer != Layer::kPreset;
    require(!is_chosen || !config.origin(key).is_changed || config.integer(key) == value, config,
            {key}, fmt::format("with this image and patch size, it must be {}", value));
  }
  ImageGeometry geometry = {is_gemma ? Family::kGemma3 : Family::kLlama4, tile, patch,
                            (is_gemma ? gemma_pool : llama_pool)(config, tile / patch),
                            std::max<int64_t>(1, config.integer("max_num_images_per_example"))};
  geometry.tiles_in_row = std::clamp<int64_t>(
      config.integer("max_target_length") / geometry.tokens(), 1,
      geometry.images_in_row * (is_gemma ? 1 : ImageGeometry::kLargestGrid + 1));
  return geometry;
}

}  // namespace weft
