#pragma once

#include <limits>
#include <string>
#include <string_view>

#include "weft/io/compression.h"
#include "weft/io/file.h"

namespace weft {

// A file or pipe, read in order through a buffer, and decompressed on the way.
class ByteStream {
 public:
  // Reads on from wherever the file or pipe is.
  explicit ByteStream(File file);
  // Offsets count decompressed bytes. Little is read ahead past `likely_end`.
  ByteStream(File file, Compression compression, int64_t offset,
             int64_t likely_end = std::numeric_limits<int64_t>::max());

  const std::string& path() const { return file_.path(); }
  int64_t offset() const { return offset_; }
  // How much of the file has been read, from 0 to 1.
  double progress() const;

  // What is at hand: at least `count` bytes, unless the end comes first. Valid until the next call.
  std::string_view peek(int64_t count = 1);
  // Passes over bytes that are at hand.
  void consume(int64_t count);

 private:
  int64_t read_stored(std::span<char> bytes);
  int64_t read(std::span<char> bytes);

  File file_;
  int64_t stored_size_ = -1;  // Unknown for a pipe.
  int64_t stored_offset_ = 0;
  int64_t likely_end_ = std::numeric_limits<int64_t>::max();
  std::unique_ptr<Decompressor> decompressor_;
  std::string stored_;
  std::string_view unread_stored_;
  std::string buffer_;
  int64_t start_ = 0;  // Of what is at hand in the buffer.
  int64_t end_ = 0;
  int64_t offset_ = 0;
};

}  // namespace weft
