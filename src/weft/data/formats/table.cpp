// Parquet and Arrow files. A cursor is a group of rows, and the number of them that have been read.
#include "weft/data/formats/table.h"

#include <atomic>

#include "weft/base/error.h"
#include "weft/data/examples/exchange.h"
#include "weft/data/formats/formats.h"
#include "weft/io/file.h"
#include "weft/io/module.h"

namespace weft {
namespace {

class FileAccess final : public RandomAccess {
 public:
  explicit FileAccess(const std::string& path) : file_(File::open(path)) {}

  int64_t size() const override { return file_.size(); }
  void read_at(int64_t offset, std::span<std::byte> bytes) const override {
    file_.read_at(offset, bytes);
    reached_ = offset + std::ssize(bytes);
  }
  int64_t reached() const { return reached_; }

 private:
  File file_;
  mutable std::atomic<int64_t> reached_ = 0;
};

class Rows final : public RecordReader {
 public:
  Rows(const FilePart& part, const Column& column, Cursor cursor)
      : path_(part.file->path), file_(path_), column_(column) {
    static auto* const open =
        reinterpret_cast<OpenTable*>(module_entry("tables", "Parquet and Arrow files need Arrow"));
    try {
      table_.reset(open(file_, part.file->format == Format::kParquet));
      places_ = column.exchange ? column.exchange->find_in(table_->columns())
                                : std::vector{column.find_in(table_->columns())};
    } catch (const std::exception& error) {
      fail("{}: {}", path_, error.what());
    }
    group_ = std::max(cursor.offset, part.first_of(table_->groups()));
    end_ = part.end_of(table_->groups());
    rows_to_skip_ = row_ = cursor.record;
  }

  std::optional<Record> next() override {
    try {
      for (; group_ < end_; ++group_, row_ = 0, byte_ = -1) {
        if (byte_ < 0) byte_ = table_->start_group(group_, places_);
        for (; rows_to_skip_ > 0; --rows_to_skip_) {
          if (!table_->next()) fail("the group ends before this saved position; restore the file");
        }
        const std::optional<Cell> cell = table_->next();
        if (!cell) continue;
        Record record = record_of(*cell);
        ++row_;
        return record;
      }
      return std::nullopt;
    } catch (const std::exception& error) {
      fail("{}: row {} of group {}, which is at byte offset {}: {}", path_, row_, group_,
           std::max<int64_t>(0, byte_), error.what());
    }
  }

  Cursor cursor() const override { return {group_, row_}; }
  std::optional<std::string> where() const override {
    return fmt::format("{}: row {} of group {}", path_, row_ - 1, group_);
  }
  double progress() const override {
    return static_cast<double>(file_.reached()) / static_cast<double>(file_.size());
  }

 private:
  Record record_of(const Cell& cell) const {
    if (column_.exchange) {
      OrderedJson row;
      table_->read_row(row);
      return column_.exchange->read(row);
    }
    if (cell.text) return column_.of_text(*cell.text);
    if (!cell.integers) column_.refuse(cell.other);
    return column_.of_ids(*cell.integers);
  }

  std::string path_;
  FileAccess file_;
  const Column& column_;
  std::unique_ptr<Table> table_;
  std::vector<size_t> places_;
  int64_t group_;
  int64_t end_;
  int64_t row_;
  int64_t rows_to_skip_;
  int64_t byte_ = -1;  // Until the group is started.
};

}  // namespace

std::unique_ptr<RecordReader> open_table(const FilePart& part, const Column& column,
                                         Cursor cursor) {
  return std::make_unique<Rows>(part, column, cursor);
}

}  // namespace weft
