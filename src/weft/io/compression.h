#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace weft {

enum class Compression { kNone, kGzip, kZstd, kBrotli, kSnappy };

// By the first four bytes, which tell gzip and zstd.
Compression compression_of(std::string_view start);

// Reads gzip, zlib or zstd in parts, through any number of members or frames.
class Decompressor {
 public:
  static std::unique_ptr<Decompressor> make(Compression compression);
  virtual ~Decompressor() = default;

  // Takes from the front of `input`, and returns the bytes written. Throws on damage.
  virtual size_t run(std::string_view& input, std::span<char> output) = 0;
  // Whether the input may end here.
  bool is_complete() const { return is_complete_; }

 protected:
  bool is_complete_ = false;
};

// Quickly, rather than well.
std::string compress_zstd(std::string_view bytes);

// Throws if the result would pass `limit`.
std::string decompress(Compression compression, std::string_view bytes, int64_t limit);

}  // namespace weft
