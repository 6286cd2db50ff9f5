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
ByteStream open_stream(const std::string& path, int64_t offset) {
  File file = File::open(path);
  const std::string start = file.read_at(0, std::min(kHeaderBytes, file.size()));
  const bool is_zlib =
      start.size() > 1 && start[0] == 'x' && ('x' << 8 | static_cast<uint8_t>(start[1])) % 31 == 0;
  Compression compression = is_zlib ? Compression::kGzip : compression_of(start);
  if (verified(start, sizeof(uint64_t))) compression = Compression::kNone;
  return {std::move(file), compression, offset};
}

class TfRecords final : public RecordReader {
 public:
  TfRecords(const std::string& path, const Column& column, Cursor cursor)
      : stream_(open_stream(path, cursor.offset)), column_(column), record_(cursor.record) {}

  std::optional<Record> next() override {
    const std::string_view header = stream_.peek(kHeaderBytes);
    if (header.empty()) return std::nullopt;
    if (std::ssize(header) < kHeaderBytes) refuse("the file has been cut short");
    if (!verified(header, sizeof(uint64_t)))
      refuse("its length is corrupt, or this is not a TFRecord file");
    const auto length = ByteReader(header).fixed<int64_t>();
    if (length < 0 || length > kMaxRecordBytes)
      refuse("it is larger than the limit of " + format_bytes(kMaxRecordBytes));
    const int64_t total = kHeaderBytes + length + kChecksumBytes;
    const std::string_view whole = stream_.peek(total);
    if (std::ssize(whole) < total) refuse("the file has been cut short");
    const std::optional<std::string_view> example = verified(whole.substr(kHeaderBytes), length);
    if (!example) refuse("it is corrupt: its checksum differs; restore the file");
    try {
      Record record = parse_example(*example, column_);
      stream_.consume(total);
      ++record_;
      return record;
    } catch (const Error& error) {
      refuse(error.what());
    }
  }

  Cursor cursor() const override { return {stream_.offset(), record_}; }
  double progress() const override { return stream_.progress(); }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    fail("{}: record {}, at byte offset {}: {}", stream_.path(), record_, stream_.offset(), reason);
  }

  ByteStream stream_;
  const Column& column_;
  int64_t record_;
};

}  // namespace

std::unique_ptr<RecordReader> open_tfrecord(const FilePart& part, const Column& column,
                                            Cursor cursor) {
  return std::make_unique<TfRecords>(part.file->path, column, cursor);
}

}  // namespace weft
