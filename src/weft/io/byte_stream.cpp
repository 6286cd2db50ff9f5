#include "weft/io/byte_stream.h"

#include <algorithm>
#include <cstring>

#include "weft/base/error.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

constexpr int64_t kSmallestRead = 16 << 10;
// The order of the data depends on share(), and so on these.
constexpr size_t kSliceBytes = 8 << 10;
constexpr size_t kMostFromSlice = 4 << 20;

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

Share ByteStream::share() const {
  if (!decompressor_) return share_of(offset_, stored_size_);
  const Share start = share_of(marks_[0].stored, stored_size_);
  if (marks_.size() == 1) return start;
  return start + rescale(share_of(marks_[1].stored, stored_size_) - start,
                         offset_ - marks_[0].offset, marks_[1].offset - marks_[0].offset);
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
  while (marks_.size() > 1 && marks_[1].offset <= offset_) marks_.pop_front();
}

int64_t ByteStream::read_stored(std::span<char> bytes) {
  if (stored_size_ < 0) return file_.read_some(bytes);
  bytes = bytes.first(std::clamp<int64_t>(stored_size_ - stored_offset_, 0, std::ssize(bytes)));
  file_.read_at(stored_offset_, std::as_writable_bytes(bytes));
  stored_offset_ += std::ssize(bytes);
  return std::ssize(bytes);
}

// Takes all that fixed slices of the file give, until one gives something, so that the marks do not
// depend on the sizes of reads.
void ByteStream::decompress_slice() {
  size_t made = 0;
  bool has_ended = false;
  while (made < kMostFromSlice && (!is_drained_ || (made == 0 && !has_ended))) {
    if (is_drained_) {
      if (unread_stored_.empty())
        unread_stored_ = std::string_view(stored_).substr(0, read_stored(stored_));
      slice_ = unread_stored_.substr(0, kSliceBytes);
      unread_stored_.remove_prefix(slice_.size());
      has_ended = slice_.empty();
    }
    if (made == decompressed_.size()) decompressed_.resize(std::max(8 * kSliceBytes, 2 * made));
    try {
      made += decompressor_->run(slice_, std::span(decompressed_).subspan(made));
      is_drained_ = slice_.empty() && made < decompressed_.size();
      if (has_ended && !decompressor_->is_complete()) fail("the file has been cut short");
    } catch (const Error& error) {
      fail("{} at byte {}: {}", path(),
           stored_offset_ - std::ssize(unread_stored_) - std::ssize(slice_), error.what());
    }
  }
  unread_decompressed_ = std::string_view(decompressed_).substr(0, made);
  if (made == 0) return;
  marks_.push_back({marks_.back().offset + std::ssize(unread_decompressed_),
                    stored_offset_ - std::ssize(unread_stored_)});
}

int64_t ByteStream::read(std::span<char> bytes) {
  if (!decompressor_) return read_stored(bytes);
  if (unread_decompressed_.empty()) decompress_slice();
  const size_t count = unread_decompressed_.copy(bytes.data(), bytes.size());
  unread_decompressed_.remove_prefix(count);
  return static_cast<int64_t>(count);
}

}  // namespace weft
