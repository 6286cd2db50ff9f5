#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

inline constexpr int64_t kMaxImageBytes = int64_t{64} << 20;
inline constexpr int64_t kMaxImagePixels = 64'000'000;
inline constexpr int64_t kMaxImageSide = 32768;

// Line by line from the top, with a pixel's red, green and blue together.
using Pixels = std::vector<uint8_t>;

struct Picture {
  int64_t height;
  int64_t width;
  Pixels pixels;
};

// Of a PNG or JPEG file's contents: upright by its EXIF orientation, and over white where it is
// transparent. Errors leave it to the caller to say which file.
Picture decode_picture(std::string_view file);

// With the triangle filter, widened when it shrinks, as in Pillow and torchvision.
Picture resized(const Picture& picture, int64_t height, int64_t width);

// The contents of a file, or of a URL like data:image/png;base64,...
std::string read_image(const std::string& path);
bool is_data_url(std::string_view text);

}  // namespace weft
