#include "weft/data/stream/scratch_copy.h"

#include <algorithm>

#include "weft/base/byte_reader.h"
#include "weft/io/compression.h"

namespace weft {

ScratchBlocks::Handle ScratchBlocks::add(std::string_view block) {
  constexpr size_t kMostHeld = 2 << 20;
  const std::string packed = size_ > plain_bytes_ ? compress_zstd(block) : "";
  const std::string_view stored = packed.empty() || packed.size() >= block.size() ? block : packed;
  const std::lock_guard lock(mutex_);
  if (!file_ && held_.size() + stored.size() <= kMostHeld) {
    held_ += stored;
  } else {
    try {
      (file_ ? *file_ : file_.emplace(File::scratch())).write(stored);
    } catch (const Error& error) {
      fail(
          "{}. Shuffling this data needs a scratch copy of it; set TMPDIR to a folder that has "
          "room for one",
          error.what());
    }
  }
  return {size_.fetch_add(std::ssize(stored)), static_cast<int32_t>(stored.size()),
          static_cast<int32_t>(block.size())};
}

std::string ScratchBlocks::read(const Handle& handle) const {
  std::string stored = handle.offset < std::ssize(held_)
                           ? held_.substr(handle.offset, handle.stored_bytes)
                           : file_->read_at(handle.offset - std::ssize(held_), handle.stored_bytes);
  if (handle.stored_bytes == handle.bytes) return stored;
  return decompress(Compression::kZstd, stored, handle.bytes);
}

class ScratchCopy::Reader final : public Scanner {
 public:
  Reader(const ScratchCopy& copy, ShareRange range)
      : copy_(copy),
        range_(range),
        block_(std::ranges::partition_point(copy.index_, [&](const Block& block) {
          return share_of(block.last, copy.cost_) < range.from;
        })) {}

  std::optional<StoredRecord> next() override {
    for (;;) {
      if (unread_.rest().empty()) {
        if (block_ == copy_.index_.end()) return std::nullopt;
        cost_ = block_->first;
        if (share() >= range_.to) return std::nullopt;
        bytes_ = copy_.blocks_.read(block_++->handle);
        unread_ = ByteReader(bytes_);
      }
      StoredRecord record = {.share = share()};
      if (record.share >= range_.to) return std::nullopt;
      record.place = unread_.fixed<RecordPlace>();
      record.is_damaged = unread_.fixed<bool>();
      record.bytes = unread_.take(unread_.fixed<uint32_t>());
      cost_ += std::ssize(record.bytes) + copy_.record_cost_;
      if (record.share >= range_.from) return record;
    }
  }

  Cursor cursor() const override { return {cost_}; }
  Share share() const override { return share_of(cost_, copy_.cost_); }

 private:
  const ScratchCopy& copy_;
  ShareRange range_;
  std::vector<Block>::const_iterator block_;
  std::string bytes_;
  ByteReader unread_{""};
  int64_t cost_ = 0;
};

ScratchCopy::ScratchCopy(const DataFile& file, const Column& column, int64_t record_cost,
                         ScratchBlocks& blocks)
    : blocks_(blocks), record_cost_(record_cost) {
  std::string block;
  const auto flush = [&] {
    if (!block.empty()) index_.back().handle = blocks.add(block);
    block.clear();
  };
  const std::unique_ptr<Scanner> scanner = scan_range(file, column);
  while (const std::optional<StoredRecord> record = scanner->next()) {
    if (block.empty()) index_.push_back({cost_});
    index_.back().last = cost_;
    block.append(bytes_of(record->place))
        .append(bytes_of(record->is_damaged))
        .append(bytes_of(static_cast<uint32_t>(record->bytes.size())))
        .append(record->bytes);
    cost_ += std::ssize(record->bytes) + record_cost;
    // Blocks grow with the file, as the parts that are read of it do, and the index stays small.
    if (std::ssize(block) >= std::clamp<int64_t>(cost_ / 4096, 512, 64 << 10)) flush();
  }
  flush();
}

std::unique_ptr<Scanner> ScratchCopy::scan(ShareRange range) const {
  return std::make_unique<Reader>(*this, range);
}

}  // namespace weft
