#pragma once

#include <spng.h>

#include <cstdlib>
#include <string>

#include "weft/image/picture.h"

namespace weft::testing {

inline std::string png_of(const Picture& picture) {
  spng_ctx* png = spng_ctx_new(SPNG_CTX_ENCODER);
  spng_set_option(png, SPNG_ENCODE_TO_BUFFER, 1);
  spng_ihdr header = {static_cast<uint32_t>(picture.width), static_cast<uint32_t>(picture.height),
                      8, SPNG_COLOR_TYPE_TRUECOLOR};
  spng_set_ihdr(png, &header);
  spng_encode_image(png, picture.pixels.data(), picture.pixels.size(), SPNG_FMT_PNG,
                    SPNG_ENCODE_FINALIZE);
  size_t size = 0;
  int error = 0;
  void* bytes = spng_get_png_buffer(png, &size, &error);
  std::string file(static_cast<const char*>(bytes), size);
  std::free(bytes);
  spng_ctx_free(png);
  return file;
}

}  // namespace weft::testing
