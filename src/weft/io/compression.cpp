#include "weft/io/compression.h"

#include <brotli/decode.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "weft/base/error.h"

namespace weft {
namespace {

class Gzip final : public Decompressor {
 public:
  Gzip() {
    constexpr int kEitherHeader = 32;
    if (inflateInit2(&stream_, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

  size_t run(std::string_view& input, std::span<char> output) override {
    constexpr size_t kMostAtOnce = 1 << 30;
    if (is_complete_) {
      while (input.starts_with('\0')) input.remove_prefix(1);  // Padding after a member.
      if (input.empty()) return 0;
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    stream_.avail_in = std::min(input.size(), kMostAtOnce);
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = std::min(output.size(), kMostAtOnce);
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      fail("its gzip data is damaged: {}", stream_.msg == nullptr ? "no reason" : stream_.msg);
    is_complete_ = status == Z_STREAM_END;
    input.remove_prefix(reinterpret_cast<const char*>(stream_.next_in) - input.data());
    return reinterpret_cast<char*>(stream_.next_out) - output.data();
  }

 private:
  z_stream stream_ = {};
};

class Zstd final : public Decompressor {
 public:
  // Public corpora are made with `zstd --long=31`.
  Zstd() { ZSTD_DCtx_setParameter(state_.get(), ZSTD_d_windowLogMax, 31); }

  size_t run(std::string_view& input, std::span<char> output) override {
    if (is_complete_ && input.empty()) return 0;
    ZSTD_inBuffer in = {input.data(), input.size(), 0};
    ZSTD_outBuffer out = {output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(state_.get(), &out, &in);
    if (ZSTD_isError(status) != 0) fail("its zstd data is damaged: {}", ZSTD_getErrorName(status));
    is_complete_ = status == 0;
    input.remove_prefix(in.pos);
    return out.pos;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> state_ = {ZSTD_createDCtx(), ZSTD_freeDCtx};
};

std::string decompress_stream(Compression compression, std::string_view bytes, int64_t limit) {
  const std::unique_ptr<Decompressor> decompressor = Decompressor::make(compression);
  std::string result;
  size_t size = 0;
  while (!bytes.empty() || !decompressor->is_complete()) {
    if (size == result.size())
      result.resize(std::min<size_t>(limit + 1, 2 * size + 4 * bytes.size() + 256));
    const size_t before = bytes.size();
    const size_t made = decompressor->run(bytes, std::span(result).subspan(size));
    size += made;
    if (size > static_cast<size_t>(limit)) fail("it decompresses to more than {} bytes", limit);
    if (made == 0 && bytes.size() == before) fail("its compressed data ends too soon");
  }
  result.resize(size);
  return result;
}

}  // namespace

Compression compression_of(std::string_view start) {
  if (start.starts_with("\x1F\x8B")) return Compression::kGzip;
  // Parallel compressors start with a frame that is to be skipped.
  const bool is_skippable =
      start.size() >= 4 && (start[0] & 0xF0) == 0x50 && start.substr(1, 3) == "\x2A\x4D\x18";
  return start.starts_with("\x28\xB5\x2F\xFD") || is_skippable ? Compression::kZstd
                                                               : Compression::kNone;
}

std::unique_ptr<Decompressor> Decompressor::make(Compression compression) {
  if (compression == Compression::kGzip) return std::make_unique<Gzip>();
  return std::make_unique<Zstd>();
}

std::string compress_zstd(std::string_view bytes) {
  std::string result(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size = ZSTD_compress(result.data(), result.size(), bytes.data(), bytes.size(), 1);
  if (ZSTD_isError(size) != 0) throw std::bad_alloc();
  result.resize(size);
  return result;
}

std::string decompress(Compression compression, std::string_view bytes, int64_t limit) {
  if (compression == Compression::kNone) return std::string(bytes);
  if (compression == Compression::kGzip || compression == Compression::kZstd)
    return decompress_stream(compression, bytes, limit);
  std::string result(limit, '\0');
  size_t size = result.size();
  const bool is_read =
      compression == Compression::kSnappy
          ? snappy_uncompress(bytes.data(), bytes.size(), result.data(), &size) == SNAPPY_OK
          : BrotliDecoderDecompress(bytes.size(), reinterpret_cast<const uint8_t*>(bytes.data()),
                                    &size, reinterpret_cast<uint8_t*>(result.data())) ==
                BROTLI_DECODER_RESULT_SUCCESS;
  if (!is_read) fail("its compressed data is damaged");
  result.resize(size);
  return result;
}

}  // namespace weft
