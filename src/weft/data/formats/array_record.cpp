// ArrayRecord is Riegeli's chunks of records, then a chunk that indexes them, then a last block
// that says where that is. A chunk belongs to the part in whose blocks it starts. A cursor is a
// chunk's byte, and the number of its records that have been read.
#include <highwayhash/c_bindings.h>

#include <array>
#include <protozero/pbf_reader.hpp>

#include "weft/base/byte_reader.h"
#include "weft/data/formats/formats.h"
#include "weft/io/byte_stream.h"

namespace weft {
namespace {

constexpr int64_t kBlockBytes = 1 << 16;
constexpr int64_t kBlockHeaderBytes = 24;
constexpr int64_t kChunkHeaderBytes = 40;
constexpr std::string_view kAtChunk = "{}: the chunk at byte offset {}";

uint64_t hash_of(std::string_view bytes) {
  constexpr std::array<uint64_t, 4> kKey = {0x2F696C6567656952, 0x0A7364726F636572,
                                            0x2F696C6567656952, 0x0A7364726F636572};
  return HighwayHash64(kKey.data(), bytes.data(), bytes.size());
}

// Each kind of header starts with a hash of the rest of it.
ByteReader verified_header(std::string_view bytes) {
  ByteReader header(bytes);
  const auto hash = header.fixed<uint64_t>();
  if (hash != hash_of(header.rest())) fail("a header is corrupt");
  return header;
}

// Passes over the block headers that interrupt the bytes.
std::string take_bytes(ByteStream& stream, int64_t count) {
  std::string bytes;
  while (std::ssize(bytes) < count) {
    const int64_t in_block = stream.offset() % kBlockBytes;
    const int64_t skipped = in_block == 0 ? kBlockHeaderBytes : 0;
    const int64_t taken = std::min(count - std::ssize(bytes), kBlockBytes - in_block - skipped);
    const std::string_view at_hand = stream.peek(skipped + taken);
    if (std::ssize(at_hand) < skipped + taken) fail("the file has been cut short");
    bytes += at_hand.substr(skipped, taken);
    stream.consume(skipped + taken);
  }
  return bytes;
}

std::string unpack(char method, std::string_view bytes) {
  if (method == 0) return std::string(bytes);
  const size_t index = std::string_view("zbs").find(method);
  if (index == std::string_view::npos) fail("its compression is of an unknown kind");
  ByteReader reader(bytes);
  const uint64_t size = reader.varint();
  if (size > kMaxRecordBytes)
    fail("it is larger than the limit of {}; write the file with group_size:1",
         format_bytes(kMaxRecordBytes));
  return decompress(
      std::array{Compression::kZstd, Compression::kBrotli, Compression::kSnappy}[index],
      reader.rest(), static_cast<int64_t>(size));
}

struct RiegeliChunk {
  Strings records;
  bool is_damaged = false;  // Then its records are empty.
};

// The chunk at the stream's place. One of another kind, such as padding, has no records.
RiegeliChunk take_chunk(ByteStream& stream) {
  const int64_t start = stream.offset();
  const std::string header_bytes = take_bytes(stream, kChunkHeaderBytes);
  ByteReader header = verified_header(header_bytes);
  const auto size = header.fixed<uint64_t>();
  const auto hash = header.fixed<uint64_t>();
  const auto kind_and_count = header.fixed<uint64_t>();
  const auto kind = static_cast<char>(kind_and_count & 0xFF);
  const auto count = static_cast<int64_t>(kind_and_count >> 8);
  if (size > kMaxRecordBytes || count > kMaxRecordBytes / 64)
    fail("it is larger than the limit of {}", format_bytes(kMaxRecordBytes));
  const std::string data = take_bytes(stream, static_cast<int64_t>(size));
  while (stream.offset() < start + count) take_bytes(stream, 1);  // Padding.
  if (hash_of(data) != hash) return {Strings(count), true};
  if (count == 0) return {};
  if (kind != 'r') fail("it is transposed; write the file without the option `transpose`");

  ByteReader reader(data);
  const char method = reader.fixed<char>();
  const std::string size_bytes = unpack(method, reader.take(reader.varint()));
  const std::string value_bytes = unpack(method, reader.rest());
  ByteReader sizes(size_bytes);
  ByteReader values(value_bytes);
  Strings records;
  for (int64_t i = 0; i < count; ++i) records.emplace_back(values.take(sizes.varint()));
  return {std::move(records)};
}

int64_t index_offset(const std::string& path, int64_t size) {
  try {
    if (size < kBlockBytes || size % kBlockBytes != 0) fail("its size is not whole blocks");
    ByteStream stream(File::open(path), Compression::kNone, size - kBlockBytes, 0);
    for (const std::string& record : take_chunk(stream).records) {
      protozero::pbf_reader postscript(record);
      if (postscript.next(1, protozero::pbf_wire_type::varint))
        return std::clamp<int64_t>(postscript.get_int64(), 0, size);
    }
    fail("it has no postscript");
  } catch (const std::exception& error) {
    fail("{} is not a whole ArrayRecord file: at byte offset {}, {}", path,
         std::max<int64_t>(0, size - kBlockBytes), error.what());
  }
}

class ArrayRecords final : public Scanner {
 public:
  ArrayRecords(File file, const Scan& scan)
      : path_(file.path()),
        data_bytes_(index_offset(path_, file.size())),
        chunk_(scan.cursor.offset),
        next_(scan.cursor.record) {
    const int64_t blocks = file.size() / kBlockBytes;
    const auto byte_at = [&](Share share) { return rescale(share, data_bytes_, kWholeShare); };
    end_ =
        std::min({data_bytes_, scan.part.end_of(blocks) * kBlockBytes, byte_at(scan.range.to) + 1});
    const bool is_start = scan.cursor == Cursor();
    if (is_start) {
      chunk_ = kBlockBytes *
               std::max(scan.part.first_of(blocks), byte_at(scan.range.from) / kBlockBytes);
    }
    if (is_start && chunk_ < end_) {
      // A block's header says where the chunk that it interrupts starts, and where that ends.
      const std::string bytes = file.read_at(chunk_, kBlockHeaderBytes);
      ByteReader header =
          with_context([&] { return verified_header(bytes); }, kAtChunk, path_, chunk_);
      const int64_t behind = std::clamp<int64_t>(header.fixed<int64_t>(), 0, chunk_);
      const int64_t ahead = std::clamp<int64_t>(header.fixed<int64_t>(), 1, file.size());
      if (behind != 0) chunk_ += scan.range.from > 0 ? -behind : ahead;
    }
    stream_.emplace(std::move(file), Compression::kNone, chunk_, end_);
    if (chunk_ < end_) take();
  }

  std::optional<StoredRecord> next() override {
    while (next_ >= std::ssize(taken_.records)) {
      if (stream_->offset() >= end_) return std::nullopt;
      chunk_ = stream_->offset();
      next_ = 0;
      take();
    }
    StoredRecord record = {taken_.records[next_], {chunk_, next_}, share(), taken_.is_damaged};
    if (record.is_damaged) record.bytes = "it is corrupt: its checksum differs";
    ++next_;
    return record;
  }

  Cursor cursor() const override { return {chunk_, next_}; }
  int64_t grain() const override { return grain_; }

  // A chunk's records share its bytes evenly.
  Share share() const override {
    const Share start = share_of(chunk_, data_bytes_);
    const int64_t count = std::ssize(taken_.records);
    return start +
           rescale(share_of(stream_->offset(), data_bytes_) - start, std::min(next_, count), count);
  }

 private:
  void take() {
    taken_ = with_context([&] { return take_chunk(*stream_); }, kAtChunk, path_, chunk_);
    if (!taken_.records.empty()) grain_ = std::max(grain_, stream_->offset() - chunk_);
  }

  std::string path_;
  int64_t data_bytes_;
  int64_t chunk_;
  int64_t next_;
  int64_t end_;
  int64_t grain_ = kBlockBytes;
  std::optional<ByteStream> stream_;
  RiegeliChunk taken_;
};

}  // namespace

std::unique_ptr<Scanner> scan_array_record(File file, const Scan& scan) {
  return std::make_unique<ArrayRecords>(std::move(file), scan);
}

}  // namespace weft
