#include "weft/data/formats/scanner.h"

#include <array>

#include "weft/base/error.h"
#include "weft/data/catalog/catalog.h"
#include "weft/data/examples/example.h"
#include "weft/data/formats/formats.h"
#include "weft/data/formats/json_layout.h"

namespace weft {
namespace {

struct FormatReader {
  OpenScanner* open;
  Record (*parse)(std::string_view bytes, const Column& column);
};

// In the order of Format, which never changes.
constexpr std::array kReaders = {FormatReader{scan_text, parse_text_line},
                                 FormatReader{scan_json, parse_json_row},
                                 FormatReader{scan_tfrecord, parse_tf_example},
                                 FormatReader{scan_array_record, parse_tf_example},
                                 FormatReader{scan_table, parse_table_row},
                                 FormatReader{scan_table, parse_table_row},
                                 FormatReader{scan_megatron, parse_megatron_ids},
                                 FormatReader{scan_csv, parse_csv_row},
                                 FormatReader{scan_csv, parse_csv_row}};

std::unique_ptr<Scanner> start_scan(const Scan& scan) {
  const DataFile& file = *scan.part.file;
  return kReaders.at(static_cast<size_t>(file.format)).open(open_listed(file), scan);
}

class RangeScanner final : public Scanner {
 public:
  RangeScanner(const DataFile& file, const Column& column, ShareRange range) : range_(range) {
    // A slice is by numbers of records, which only Megatron's index can go straight to.
    if (!file.is_whole() && file.format != Format::kMegatron) {
      first_ = file.first;
      end_ = file.end;
      range = {};
    }
    all_ = start_scan({{&file}, column, {}, range});
  }

  std::optional<StoredRecord> next() override {
    while (count_ < end_) {
      std::optional<StoredRecord> record = all_->next();
      if (!record) break;
      record->share = std::min(record->share, kWholeShare - 1);
      if (record->share >= range_.to) break;
      if (count_++ >= first_ && record->share >= range_.from) return record;
    }
    return std::nullopt;
  }

  Cursor cursor() const override { return all_->cursor(); }
  Share share() const override { return all_->share(); }
  int64_t grain() const override { return all_->grain(); }

 private:
  ShareRange range_;
  int64_t first_ = 0;
  int64_t end_ = std::numeric_limits<int64_t>::max();
  int64_t count_ = 0;
  std::unique_ptr<Scanner> all_;
};

}  // namespace

File open_listed(const DataFile& file) {
  constexpr std::string_view kPointerStart = "version https://git-lfs.github.com/spec/";
  constexpr int64_t kMaxPointerBytes = 1024;  // By its specification.
  File opened = File::open(file.path);
  const int64_t size = opened.size();
  if (size != file.size) {
    fail(
        "{} changed while it was in use: it had {} bytes, and has {}. Restore it and run again, or "
        "go on with the new file under a new run_name, with load_full_state_path",
        file.path, file.size, size);
  }
  if (size < kMaxPointerBytes) {
    const std::string text = opened.read_at(0, size);
    if (text.starts_with(kPointerStart) && text.find("\noid ") != std::string::npos)
      fail("{} is a Git LFS pointer, and not the data; fetch that with `git lfs pull`", file.path);
  }
  return opened;
}

bool is_plain_lines(const DataFile& file) {
  const bool is_json = file.format == Format::kJsonLines;
  if ((!is_json && file.format != Format::kText) || is_compressed_by_name(file.path)) return false;
  const FileHead head = FileHead::of(File::open(file.path), is_json ? JsonLayout::kHeadBytes : 0);
  return head.compression == Compression::kNone &&
         (!is_json || JsonLayout::of(file, head).kind == JsonLayout::kLines);
}

std::unique_ptr<Scanner> scan_part(const FilePart& part, const Column& column, Cursor cursor) {
  // Lines that are read from the middle of a file have no number.
  const bool has_lines =
      part.file->format == Format::kText || part.file->format == Format::kJsonLines;
  if (cursor.offset < 0 || cursor.record < (has_lines ? -1 : 0))
    fail("the saved position is not one in {}", part.file->path);
  return start_scan({part, column, cursor, {}});
}

std::unique_ptr<Scanner> scan_range(const DataFile& file, const Column& column, ShareRange range) {
  return std::make_unique<RangeScanner>(file, column, range);
}

std::string where_in(const DataFile& file, const RecordPlace& place) {
  const auto& [offset, number, group] = place;
  switch (file.format) {
    case Format::kText:
    case Format::kJsonLines:
    case Format::kCsv:
    case Format::kTsv:
      return number < 0 ? fmt::format("{} at byte {}", file.path, offset)
                        : fmt::format("{}:{}", file.path, number);
    case Format::kTfRecord:
      return number < 0
                 ? fmt::format("{}: the record at byte offset {}", file.path, offset)
                 : fmt::format("{}: record {}, at byte offset {}", file.path, number, offset);
    case Format::kArrayRecord:
      return fmt::format("{}: record {} of the chunk at byte offset {}", file.path, number, offset);
    case Format::kParquet:
    case Format::kArrow:
      return fmt::format("{}: row {} of group {}, which is at byte offset {}", file.path, number,
                         group, offset);
    case Format::kMegatron:
      break;
  }
  return fmt::format("{}: document {}", file.path, number);
}

Record parse_stored(const DataFile& file, const StoredRecord& stored, const Column& column) {
  try {
    if (stored.is_damaged) fail("{}", stored.bytes);
    return kReaders.at(static_cast<size_t>(file.format)).parse(stored.bytes, column);
  } catch (const Error& error) {
    fail("{}: {}", where_in(file, stored.place), error.what());
  }
}

Record load_stored(const DataFile& file, const StoredRecord& stored, const Column& column) {
  Record record = parse_stored(file, stored, column);
  if (record.example) locate_example(record, file.path, where_in(file, stored.place));
  return record;
}

}  // namespace weft
