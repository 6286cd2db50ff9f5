// Parquet and Arrow files. A cursor is a group of rows, and the number of them that have been read.
#include "weft/data/formats/table.h"

#include "weft/base/byte_reader.h"
#include "weft/base/error.h"
#include "weft/data/examples/example_fields.h"
#include "weft/data/formats/formats.h"
#include "weft/io/file.h"
#include "weft/io/module.h"

namespace weft {
namespace {

// The first byte of a stored row.
constexpr char kTextRow = 0;
constexpr char kIdsRow = 1;
constexpr char kExampleRow = 2;
constexpr char kOtherRow = 3;

class FileAccess final : public RandomAccess {
 public:
  explicit FileAccess(File file) : file_(std::move(file)) {}

  int64_t size() const override { return file_.size(); }
  void read_at(int64_t offset, std::span<std::byte> bytes) const override {
    file_.read_at(offset, bytes);
  }

 private:
  File file_;
};

// Arrow's errors are of many types, and do not name the file.
template <typename Read>
auto in_table(const DataFile& file, const Read& read) {
  try {
    return read();
  } catch (const std::exception& error) {
    fail("{}: {}", file.path, error.what());
  }
}

std::unique_ptr<Table> open_table(const DataFile& file, const RandomAccess& bytes) {
  static auto* const open =
      reinterpret_cast<OpenTable*>(module_entry("tables", "Parquet and Arrow files need Arrow"));
  return std::unique_ptr<Table>(
      in_table(file, [&] { return open(bytes, file.format == Format::kParquet); }));
}

class Rows final : public Scanner {
 public:
  Rows(File file, const Scan& scan)
      : file_(*scan.part.file),
        access_(std::move(file)),
        column_(scan.column),
        table_(open_table(file_, access_)),
        group_(std::max(scan.cursor.offset, scan.part.first_of(table_->groups()))),
        end_(scan.part.end_of(table_->groups())),
        row_(scan.cursor.record),
        rows_to_skip_(row_) {
    places_ = in_table(file_, [&] {
      return column_.examples ? column_.examples->find_in(table_->columns())
                              : std::vector{column_.find_in(table_->columns())};
    });
    keeps_types_ = column_.examples &&
                   column_.examples->reading_of(table_->columns()) != RowReading::kOwnFields;
    const std::optional<int64_t> rows = table_->rows_before(table_->groups());
    if (!rows || scan.range.from == 0) return;
    const int64_t first = rescale(scan.range.from, *rows, kWholeShare);
    while (group_ + 1 < end_ && table_->rows_before(group_ + 1) <= first) ++group_;
    rows_to_skip_ = row_ = first - table_->rows_before(group_).value_or(0);
  }

  std::optional<StoredRecord> next() override {
    try {
      for (; group_ < end_; ++group_, row_ = 0, byte_ = -1) {
        if (byte_ < 0) byte_ = table_->start_group(group_, places_);
        for (; rows_to_skip_ > 0; --rows_to_skip_) {
          if (!table_->next()) fail("the group ends before this saved position; restore the file");
        }
        const Share before = share();
        const std::optional<Cell> cell = table_->next();
        if (!cell) continue;
        const bool is_stored = store(*cell);
        return StoredRecord{stored_, {byte_, row_++, group_}, before, !is_stored};
      }
      return std::nullopt;
    } catch (const std::exception& error) {
      fail("{}: {}", where_in(file_, {std::max<int64_t>(0, byte_), row_, group_}), error.what());
    }
  }

  Cursor cursor() const override { return {group_, row_}; }
  Share share() const override { return table_->share(); }
  int64_t grain() const override { return file_.size / std::max<int64_t>(1, table_->groups()); }

 private:
  // False if the row cannot be read, and then the reason is stored.
  bool store(const Cell& cell) {
    if (column_.examples) {
      try {
        OrderedJson row;
        table_->read_row(row, keeps_types_);
        OrderedJson::to_msgpack(row, stored_ = kExampleRow);
      } catch (const Error& error) {
        stored_ = error.what();
        return false;
      }
    } else if (cell.text) {
      (stored_ = kTextRow) += *cell.text;
    } else if (cell.integers) {
      (stored_ = kIdsRow)
          .append(reinterpret_cast<const char*>(cell.integers->data()),
                  cell.integers->size() * sizeof(int64_t));
    } else {
      (stored_ = kOtherRow) += cell.other;
    }
    return true;
  }

  const DataFile& file_;
  FileAccess access_;
  const Column& column_;
  std::unique_ptr<Table> table_;
  std::vector<size_t> places_;
  bool keeps_types_ = false;
  int64_t group_;
  int64_t end_;
  int64_t row_;
  int64_t rows_to_skip_;
  int64_t byte_ = -1;  // Until the group is started.
  std::string stored_;
};

}  // namespace

std::unique_ptr<Scanner> scan_table(File file, const Scan& scan) {
  return std::make_unique<Rows>(std::move(file), scan);
}

int64_t count_table_rows(const DataFile& file) {
  const FileAccess access(open_listed(file));
  const std::unique_ptr<Table> table = open_table(file, access);
  if (const std::optional<int64_t> rows = table->rows_before(table->groups())) return *rows;
  return in_table(file, [&] {
    int64_t rows = 0;
    for (table->start_group(0, {0}); table->next();) ++rows;
    return rows;
  });
}

Record parse_table_row(std::string_view bytes, const Column& column) {
  ByteReader reader(bytes);
  const char kind = reader.fixed<char>();
  const std::string_view rest = reader.rest();
  if (kind == kExampleRow) return column.examples->read(OrderedJson::from_msgpack(rest), true);
  if (kind == kTextRow) return column.of_text(rest);
  if (kind != kIdsRow) column.refuse(rest);
  std::vector<int64_t> ids(rest.size() / sizeof(int64_t));
  rest.copy(reinterpret_cast<char*>(ids.data()), rest.size());
  return column.of_ids(ids);
}

}  // namespace weft
