#include "weft/io/byte_stream.h"

#include <algorithm>
#include <cstring>

#include "weft/base/error.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

constexpr int64_t kSmallestRead = 16 << 10;

int64_t block_bytes(const std::string& path) { return is_remote(path) ? 4 << 20 : 256 << 10; }

}  // namespace

ByteStream::ByteStream(File file) : file_(std::move(file)) {}

ByteStream::ByteStream(File file, Compression compression, int64_t offset, int64_t likely_end)
    : file_(std::move(file)), stored_size_(file_.size()) {
  if (compression == Compression::kNone) {
    stored_offset_ = offset_ = offset;
    likely_end_ = likely_end;
    return;
  }
  decompressor_ = Decompressor::make(compression);
  stored_.resize(block_bytes(path()));
  while (offset_ < offset) {
    const int64_t at_hand = std::ssize(peek());
    if (at_hand == 0) fail("{} ends before byte {}, which was read before", path(), offset);
    consume(std::min(at_hand, offset - offset_));
  }
}

double ByteStream::progress() const {
  const int64_t done = decompressor_ ? stored_offset_ - std::ssize(unread_stored_) : offset_;
  return static_cast<double>(done) / static_cast<double>(std::max<int64_t>(1, stored_size_));
}

std::string_view ByteStream::peek(int64_t count) {
  while (end_ - start_ < count) {
    if (start_ > 0) std::memmove(buffer_.data(), buffer_.data() + start_, end_ - start_);
    end_ -= std::exchange(start_, 0);
    const int64_t usual =
        std::clamp(likely_end_ - stored_offset_, kSmallestRead, block_bytes(path()));
    // Growth follows what has arrived, and never a size that the file only claims.
    const int64_t room = std::max(usual, std::min(end_, count - end_));
    if (std::ssize(buffer_) < end_ + room) buffer_.resize(end_ + room);
    const int64_t added = read(std::span(buffer_).subspan(end_, room));
    if (added == 0) break;
    end_ += added;
  }
  return std::string_view(buffer_).substr(start_, end_ - start_);
}

void ByteStream::consume(int64_t count) {
  start_ += count;
  offset_ += count;
}

int64_t ByteStream::read_stored(std::span<char> bytes) {
  if (stored_size_ < 0) return file_.read_some(bytes);
  bytes = bytes.first(std::clamp<int64_t>(stored_size_ - stored_offset_, 0, std::ssize(bytes)));
  file_.read_at(stored_offset_, std::as_writable_bytes(bytes));
  stored_offset_ += std::ssize(bytes);
  return std::ssize(bytes);
}

int64_t ByteStream::read(std::span<char> bytes) {
  if (!decompressor_) return read_stored(bytes);
  for (;;) {
    if (unread_stored_.empty())
      unread_stored_ = std::string_view(stored_).substr(0, read_stored(stored_));
    const bool is_last = unread_stored_.empty();
    try {
      if (const size_t made = decompressor_->run(unread_stored_, bytes); made > 0)
        return static_cast<int64_t>(made);
      if (is_last && !decompressor_->is_complete()) fail("the file has been cut short");
    } catch (const Error& error) {
      fail("{} at byte {}: {}", path(), stored_offset_ - std::ssize(unread_stored_), error.what());
    }
    if (is_last) return 0;
  }
}

}  // namespace weft
