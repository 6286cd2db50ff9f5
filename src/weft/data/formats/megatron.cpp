// The index is a header, then each sequence's length, each one's byte in the .bin, and each
// document's first sequence. A cursor is the number of a document, and a share counts those of the
// file's slice. A stored record's bytes are 32-bit ids.
#include "weft/data/formats/megatron.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "weft/base/byte_reader.h"
#include "weft/data/formats/formats.h"
#include "weft/io/byte_stream.h"

namespace weft {
namespace {

constexpr std::string_view kMagic = {"MMIDIDX\0\0\1\0\0\0\0\0\0\0", 17};  // With version 1.
constexpr int64_t kIndexHeaderBytes = 34;
constexpr int64_t kBufferBytes = 1 << 18;
constexpr uint8_t kInt32Code = 4;
constexpr uint8_t kUint16Code = 8;

template <typename Stored>
std::vector<int64_t> widened(std::string_view bytes) {
  std::vector<int64_t> ids;
  for (ByteReader reader(bytes); !reader.rest().empty();) ids.push_back(reader.fixed<Stored>());
  return ids;
}

struct Index {
  explicit Index(const DataFile& data) : path(data.path.substr(0, data.path.size() - 3) + "idx") {
    const File file = File::open(path);
    const std::string bytes = file.read_at(0, std::min(kIndexHeaderBytes, file.size()));
    if (std::ssize(bytes) < kIndexHeaderBytes || !bytes.starts_with(kMagic))
      fail("{} is not a Megatron index of version 1", path);
    ByteReader header(std::string_view(bytes).substr(kMagic.size()));
    choose_type(header.fixed<uint8_t>());
    sequences = header.fixed<int64_t>();
    const auto starts = header.fixed<int64_t>();
    const int64_t room = file.size() - kIndexHeaderBytes;
    if (sequences < 0 || starts < 0 || sequences > room || starts > room ||
        12 * sequences + 8 * starts > room)
      fail("{} has been cut short: it ends at byte offset {}", path, file.size());
    // Megatron counts the end of the last document as a start, and MaxText's own writer does not.
    const bool counts_end = room - 12 * sequences - 8 * starts != 8;
    documents =
        data.joins_sentences ? std::max<int64_t>(0, starts - (counts_end ? 1 : 0)) : sequences;
  }

  void choose_type(uint8_t code) {
    const std::map<uint8_t, std::pair<int64_t, decltype(widen)>> types = {
        {1, {1, widened<uint8_t>}}, {2, {1, widened<int8_t>}},
        {3, {2, widened<int16_t>}}, {kInt32Code, {4, widened<int32_t>}},
        {5, {8, widened<int64_t>}}, {kUint16Code, {2, widened<uint16_t>}}};
    if (!types.contains(code)) fail("{} has the type {}, which is not of integers", path, code);
    std::tie(token_bytes, widen) = types.at(code);
  }

  std::string path;
  int64_t token_bytes = 0;
  std::vector<int64_t> (*widen)(std::string_view) = nullptr;
  int64_t sequences;
  int64_t documents;
};

// Reads at offsets that nearly always follow one another.
class MostlyInOrder {
 public:
  MostlyInOrder(std::string path, int64_t likely_bytes)
      : path_(std::move(path)), likely_bytes_(likely_bytes) {}

  std::string_view read(int64_t offset, int64_t count) {
    if (!stream_ || stream_->offset() != offset)
      stream_.emplace(File::open(path_), Compression::kNone, offset, offset + likely_bytes_);
    const std::string_view bytes = stream_->peek(count);
    if (std::ssize(bytes) < count) fail("{} has been cut short at byte offset {}", path_, offset);
    stream_->consume(count);
    return bytes.substr(0, count);
  }

  template <typename T>
  T value(int64_t start, int64_t index) {
    constexpr int64_t kTokenBytes = sizeof(T);
    return ByteReader(read(start + kTokenBytes * index, kTokenBytes)).fixed<T>();
  }

 private:
  std::string path_;
  int64_t likely_bytes_;
  std::optional<ByteStream> stream_;
};

class MegatronDocuments final : public Scanner {
 public:
  explicit MegatronDocuments(const Scan& scan)
      : file_(*scan.part.file),
        index_(file_),
        used_(std::max<int64_t>(0, std::min(file_.end, index_.documents) - file_.first)),
        next_(std::max(scan.cursor.record, file_.first + std::max(scan.part.first_of(used_),
                                                                  document_at(scan.range.from)))),
        end_(file_.first + std::min(scan.part.end_of(used_), document_at(scan.range.to) + 1)),
        sizes_(index_.path, 4 * (end_ - next_)),
        places_(index_.path, 8 * (end_ - next_)),
        starts_(index_.path, 8 * (end_ - next_)),
        values_(file_.path, file_.size) {
    if (scan.column.examples) fail("{} holds token ids, and not prompts with answers", file_.path);
    if (next_ < end_) sequence_ = first_sequence(next_);
  }

  std::optional<StoredRecord> next() override {
    if (next_ >= end_) return std::nullopt;
    int64_t offset = 0;
    try {
      std::string bytes;
      for (const int64_t end = first_sequence(next_ + 1); sequence_ < end; ++sequence_) {
        const int64_t size =
            sizes_.value<int32_t>(kIndexHeaderBytes, sequence_) * index_.token_bytes;
        offset = places_.value<int64_t>(kIndexHeaderBytes + 4 * index_.sequences, sequence_);
        if (size < 0 || offset < 0 || offset > file_.size - size ||
            std::ssize(bytes) + size > kMaxRecordBytes)
          fail("it does not fit the file, which has been cut short or has a corrupt index");
        bytes += values_.read(offset, size);
      }
      ids_ = any_ids_.of_ids(index_.widen(bytes)).ids;
    } catch (const Error& error) {
      fail("{}: document {}, at byte offset {}: {}", file_.path, next_, offset, error.what());
    }
    const Share before = share();
    return StoredRecord{{reinterpret_cast<const char*>(ids_.data()), ids_.size() * sizeof(int32_t)},
                        {.number = next_++},
                        before};
  }

  Cursor cursor() const override { return {0, next_}; }
  Share share() const override { return share_of(next_ - file_.first, used_); }

 private:
  int64_t document_at(Share share) const { return rescale(share, used_, kWholeShare); }

  int64_t first_sequence(int64_t document) {
    if (!file_.joins_sentences) return document;
    const auto first = starts_.value<int64_t>(kIndexHeaderBytes + 12 * index_.sequences, document);
    if (first < sequence_ || first > index_.sequences) fail("{} is corrupt", index_.path);
    return first;
  }

  const DataFile& file_;
  // An id outside the vocabulary spoils only its own document, so parsing looks for that.
  Column any_ids_ = {"", false, std::numeric_limits<int32_t>::max()};
  Index index_;
  int64_t used_;
  int64_t next_;
  int64_t end_;
  int64_t sequence_ = 0;
  MostlyInOrder sizes_;
  MostlyInOrder places_;
  MostlyInOrder starts_;
  MostlyInOrder values_;
  Tokens ids_;
};

}  // namespace

int64_t count_megatron_documents(const DataFile& file) { return Index(file).documents; }

std::unique_ptr<Scanner> scan_megatron(File /*file*/, const Scan& scan) {
  return std::make_unique<MegatronDocuments>(scan);
}

Record parse_megatron_ids(std::string_view bytes, const Column& column) {
  Tokens ids(bytes.size() / sizeof(int32_t));
  bytes.copy(reinterpret_cast<char*>(ids.data()), ids.size() * sizeof(int32_t));
  const auto is_known = [&](int32_t id) { return id < column.vocab_size; };
  if (std::ranges::all_of(ids, is_known)) return {"", std::move(ids)};
  return Column{column.name, false, column.vocab_size, column.split}.of_ids(
      std::vector<int64_t>(ids.begin(), ids.end()));
}

MegatronWriter::MegatronWriter(const std::string& prefix, int64_t vocab_size)
    : prefix_(prefix),
      token_bytes_(vocab_size <= 1 << 16 ? 2 : 4),
      values_{File::create(prefix + ".bin")} {}

void MegatronWriter::add(const Tokens& document) {
  constexpr int64_t kTokensInMemory = 1 << 22;  // So the last sync has little to wait for.
  std::string bytes(document.size() * token_bytes_, 0);
  for (size_t i = 0; i < document.size(); ++i) {
    token_bytes_ == 2 ? std::memcpy(&bytes[2 * i], &document[i], 2)
                      : std::memcpy(&bytes[4 * i], &document[i], 4);
  }
  values_.append(bytes);
  if (tokens_ % kTokensInMemory + std::ssize(document) >= kTokensInMemory)
    values_.file.write_behind();
  sizes_.append(bytes_of(static_cast<int32_t>(document.size())));
  ++documents_;
  tokens_ += std::ssize(document);
}

void MegatronWriter::BufferedFile::append(std::string_view bytes) {
  pending += bytes;
  if (std::ssize(pending) >= kBufferBytes) flushed();
}

const File& MegatronWriter::BufferedFile::flushed() {
  file.write(pending);
  pending.clear();
  return file;
}

void MegatronWriter::finish() {
  values_.flushed().sync();
  const File& sizes = sizes_.flushed();
  const auto for_each_size = [&](const auto& visit) {
    for (int64_t at = 0; at < 4 * documents_; at += kBufferBytes) {
      const std::string bytes = sizes.read_at(at, std::min(kBufferBytes, 4 * documents_ - at));
      for (ByteReader reader(bytes); !reader.rest().empty();) visit(reader.fixed<int32_t>());
    }
  };
  BufferedFile index = {File::create(prefix_ + ".idx"), std::string(kMagic)};
  index.append(bytes_of(token_bytes_ == 2 ? kUint16Code : kInt32Code));
  index.append(bytes_of(documents_));
  index.append(bytes_of(documents_ + 1));
  for_each_size([&](int32_t size) { index.append(bytes_of(size)); });
  uint64_t offset = 0;
  for_each_size([&](int32_t size) {
    index.append(bytes_of(std::exchange(offset, offset + size * token_bytes_)));
  });
  for (int64_t document = 0; document <= documents_; ++document) index.append(bytes_of(document));
  index.flushed().sync();
}

}  // namespace weft
