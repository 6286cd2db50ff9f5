#include "weft/image/picture.h"

#include <libexif/exif-data.h>
#include <spng.h>
#include <turbojpeg.h>

#include <algorithm>
#include <memory>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/digest.h"
#include "weft/io/file.h"

namespace weft {
namespace {

constexpr int kUpright = 1;
constexpr int kFull = 255;

const unsigned char* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

void check_size(int64_t height, int64_t width) {
  if (std::min(height, width) < 1 || std::max(height, width) > kMaxImageSide ||
      height * width > kMaxImagePixels) {
    fail("it has {} by {} pixels, and the limits are {} a side and {} in all; scale it down", width,
         height, kMaxImageSide, kMaxImagePixels);
  }
}

// Of a whole JPEG file, or of its EXIF block. A damaged block says nothing.
int orientation_in(std::string_view bytes) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(unsigned_bytes(bytes), bytes.size()), exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return kUpright;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

// Orientations 5 to 8 swap the axes.
Picture upright(Picture stored, int orientation) {
  if (orientation <= kUpright || orientation > 8) return stored;
  const bool swaps = orientation >= 5;
  const bool mirrors = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flips = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture shown = {swaps ? stored.width : stored.height, swaps ? stored.height : stored.width,
                   Pixels(stored.pixels.size())};
  for (int64_t y = 0; y < stored.height; ++y) {
    for (int64_t x = 0; x < stored.width; ++x) {
      const int64_t line = flips ? stored.height - 1 - y : y;
      const int64_t column = mirrors ? stored.width - 1 - x : x;
      std::copy_n(
          &stored.pixels[3 * (y * stored.width + x)], 3,
          &shown.pixels[3 * (swaps ? column * shown.width + line : line * shown.width + column)]);
    }
  }
  return shown;
}

// Each of a pixel's first three channels is mixed with `behind`, by its fourth.
void fold_fourth_channel(Picture& picture, int behind) {
  Pixels& pixels = picture.pixels;
  for (int64_t i = 0; i < picture.height * picture.width; ++i) {
    const int share = pixels[4 * i + 3];
    for (int channel = 0; channel < 3; ++channel)
      pixels[3 * i + channel] =
          (pixels[4 * i + channel] * share + behind * (kFull - share) + kFull / 2) / kFull;
  }
  pixels.resize(3 * picture.height * picture.width);
}

Picture decode_png(std::string_view file) {
  const auto check = [](int status) {
    if (status != 0) fail("the PNG is damaged: {}", spng_strerror(status));
  };
  const std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)> png(spng_ctx_new(0), spng_ctx_free);
  check(spng_set_chunk_limits(png.get(), kMaxImageBytes, kMaxImageBytes));
  check(spng_set_png_buffer(png.get(), file.data(), file.size()));
  spng_ihdr header = {};
  check(spng_get_ihdr(png.get(), &header));
  check_size(header.height, header.width);
  Picture picture = {header.height, header.width,
                     Pixels(int64_t{4} * header.height * header.width)};
  check(spng_decode_image(png.get(), picture.pixels.data(), picture.pixels.size(), SPNG_FMT_RGBA8,
                          SPNG_DECODE_TRNS));
  fold_fourth_channel(picture, kFull);
  spng_decode_chunks(png.get());  // EXIF may follow the pixels, which are whole whatever does.
  spng_exif exif = {};
  if (spng_get_exif(png.get(), &exif) != 0) return picture;
  return upright(std::move(picture),
                 orientation_in(std::string("Exif\0\0", 6).append(exif.data, exif.length)));
}

Picture decode_jpeg(std::string_view file) {
  const std::unique_ptr<void, decltype(&tjDestroy)> jpeg(tjInitDecompress(), tjDestroy);
  // Stray bytes between markers are common, and harmless. Any other warning means lost pixels.
  const auto check = [&](int status) {
    const bool is_warning = tjGetErrorCode(jpeg.get()) == TJERR_WARNING;
    const std::string_view reason = status == 0 ? "" : tjGetErrorStr2(jpeg.get());
    if (status != 0 && !(is_warning && reason.find("extraneous bytes") != std::string_view::npos))
      fail("the JPEG is damaged: {}", reason);
  };
  int width = 0;
  int height = 0;
  int sampling = 0;
  int colours = 0;
  check(tjDecompressHeader3(jpeg.get(), unsigned_bytes(file), file.size(), &width, &height,
                            &sampling, &colours));
  check_size(height, width);
  const bool has_inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  Picture picture = {height, width, Pixels(int64_t{has_inks ? 4 : 3} * height * width)};
  check(tjDecompress2(jpeg.get(), unsigned_bytes(file), file.size(), picture.pixels.data(), width,
                      0, height, has_inks ? TJPF_CMYK : TJPF_RGB,
                      TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  if (has_inks) fold_fourth_channel(picture, 0);  // They are stored inverted.
  return upright(std::move(picture), orientation_in(file));
}

}  // namespace

Picture decode_picture(std::string_view file) {
  if (std::ssize(file) > kMaxImageBytes)
    fail("it is larger than the limit of {}", format_bytes(kMaxImageBytes));
  if (file.starts_with("\x89PNG")) return decode_png(file);
  if (file.starts_with("\xFF\xD8")) return decode_jpeg(file);
  fail("it is neither a PNG nor a JPEG; convert it to one");
}

bool is_data_url(std::string_view text) { return to_lower(text.substr(0, 5)) == "data:"; }

std::string read_image(const std::string& path) {
  if (!is_data_url(path)) return read_file(path, kMaxImageBytes);
  const size_t comma = path.find(',');
  std::optional<std::string> bytes;
  if (comma != std::string::npos && to_lower(path.substr(0, comma)).ends_with(";base64")) {
    std::string letters = path.substr(comma + 1);
    std::erase_if(letters, [](char c) { return c == '\n' || c == '\r' || c == ' '; });
    bytes = from_base64(letters);
  }
  if (!bytes) fail("a data URL must be like data:image/png;base64,...");
  return std::move(*bytes);
}

}  // namespace weft
