#pragma once

#include <deque>
#include <limits>
#include <string>
#include <string_view>

#include "weft/io/compression.h"
#include "weft/io/file.h"
#include "weft/io/share.h"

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
  // Of the file, behind offset(). It depends on the file and that offset alone.
  Share share() const;

  // What is at hand: at least `count` bytes, unless the end comes first. Valid until the next call.
  std::string_view peek(int64_t count = 1);
  // Passes over bytes that are at hand.
  void consume(int64_t count);

 private:
  // So many decompressed bytes come of so many stored ones.
  struct Mark {
    int64_t offset;
    int64_t stored;
  };

  int64_t read_stored(std::span<char> bytes);
  void decompress_slice();
  int64_t read(std::span<char> bytes);

  File file_;
  int64_t stored_size_ = -1;  // Unknown for a pipe.
  int64_t stored_offset_ = 0;
  int64_t likely_end_ = std::numeric_limits<int64_t>::max();
  std::unique_ptr<Decompressor> decompressor_;
  std::string stored_;
  std::string_view unread_stored_;
  std::string_view slice_;  // What the decompressor has yet to take of the bytes that it was given.
  bool is_drained_ = true;
  std::string decompressed_;
  std::string_view unread_decompressed_;
  std::deque<Mark> marks_ = {{0, 0}};  // From the last that is not after offset().
  std::string buffer_;
  int64_t start_ = 0;  // Of what is at hand in the buffer.
  int64_t end_ = 0;
  int64_t offset_ = 0;
};

}  // namespace weft
