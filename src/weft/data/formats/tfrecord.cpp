// A record is its length, a checksum of that, its bytes and their checksum. A cursor is a byte of
// the decompressed file, and the number of records before it.

#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/data/formats/formats.h"
#include "weft/io/byte_stream.h"

namespace weft {
namespace {

constexpr int64_t kHeaderBytes = 12;
constexpr int64_t kChecksumBytes = 4;

// The first `count` bytes, if the checksum after them agrees.
std::optional<std::string_view> verified(std::string_view bytes, int64_t count) {
  if (std::ssize(bytes) < count + kChecksumBytes) return std::nullopt;
  ByteReader reader(bytes);
  const std::string_view contents = reader.take(count);
  if (reader.fixed<uint32_t>() != masked_crc32c(contents)) return std::nullopt;
  return contents;
}

// A length may begin as gzip does, so its checksum decides first.
Compression compression_of_records(const File& file) {
  const std::string start = file.read_at(0, std::min(kHeaderBytes, file.size()));
  if (verified(start, sizeof(uint64_t))) return Compression::kNone;
  const bool is_zlib =
      start.size() > 1 && start[0] == 'x' && ('x' << 8 | static_cast<uint8_t>(start[1])) % 31 == 0;
  return is_zlib ? Compression::kGzip : compression_of(start);
}

// The bytes of the whole record that starts so, if one does.
std::optional<int64_t> record_bytes(std::string_view start) {
  if (std::ssize(start) < kHeaderBytes) return std::nullopt;
  const auto length = ByteReader(start).fixed<int64_t>();
  if (length < 0 || length > kMaxRecordBytes || !verified(start, sizeof length))
    return std::nullopt;
  return kHeaderBytes + length + kChecksumBytes;
}

class TfRecords final : public Scanner {
 public:
  TfRecords(File file, const Scan& scan) : file_(*scan.part.file), record_(scan.cursor.record) {
    const Compression compression = compression_of_records(file);
    if (compression != Compression::kNone) grain_ = file_.size;
    const int64_t start = grain_ > 0 ? 0 : rescale(scan.range.from, file_.size, kWholeShare);
    const int64_t end = rescale(scan.range.to, file_.size, kWholeShare) + 1;
    stream_.emplace(std::move(file), compression, std::max(start, scan.cursor.offset), end);
    if (start == 0) return;
    record_ = -1;
    // Damage that this passes is met by the scan that reads the record before it.
    while (stream_->offset() < std::min(end, file_.size) && !is_at_record()) stream_->consume(1);
    is_empty_ = stream_->offset() >= end;
  }

  std::optional<StoredRecord> next() override {
    const std::string_view header = stream_->peek(kHeaderBytes);
    if (header.empty() || is_empty_) return std::nullopt;
    if (std::ssize(header) < kHeaderBytes) refuse("the file has been cut short");
    if (!verified(header, sizeof(uint64_t)))
      refuse("its length is corrupt, or this is not a TFRecord file");
    const std::optional<int64_t> total = record_bytes(header);
    if (!total) refuse("it is larger than the limit of " + format_bytes(kMaxRecordBytes));
    const std::string_view whole = stream_->peek(*total);
    if (std::ssize(whole) < *total) refuse("the file has been cut short");
    const std::optional<std::string_view> example =
        verified(whole.substr(kHeaderBytes), *total - kHeaderBytes - kChecksumBytes);
    const StoredRecord record = {example.value_or("it is corrupt: its checksum differs"),
                                 {stream_->offset(), record_},
                                 share(),
                                 !example};
    stream_->consume(*total);
    if (record_ >= 0) ++record_;
    return record;
  }

  Cursor cursor() const override { return {stream_->offset(), record_}; }
  Share share() const override { return stream_->share(); }
  int64_t grain() const override { return grain_; }

 private:
  // Nothing marks a record's start, but other bytes do not pass two checksums.
  bool is_at_record() {
    const std::optional<int64_t> total = record_bytes(stream_->peek(kHeaderBytes));
    if (!total) return false;
    const std::string_view bytes = stream_->peek(*total + kHeaderBytes);
    return std::ssize(bytes) <= *total || record_bytes(bytes.substr(*total)) ||
           verified(bytes.substr(kHeaderBytes), *total - kHeaderBytes - kChecksumBytes);
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    fail("{}: {}", where_in(file_, {stream_->offset(), record_}), reason);
  }

  const DataFile& file_;
  int64_t record_;
  int64_t grain_ = 0;
  bool is_empty_ = false;  // No record starts in the range.
  std::optional<ByteStream> stream_;
};

}  // namespace

std::unique_ptr<Scanner> scan_tfrecord(File file, const Scan& scan) {
  return std::make_unique<TfRecords>(std::move(file), scan);
}

}  // namespace weft
