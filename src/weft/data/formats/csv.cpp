// CSV and TSV. Only a reading from the start tells whether a line starts a row, so the first part
// has them all. A cursor is a byte of the decompressed text, and the number of lines before it.
#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/data/examples/example_fields.h"
#include "weft/data/examples/field_names.h"
#include "weft/data/formats/csv_header.h"
#include "weft/data/formats/csv_row.h"
#include "weft/data/formats/formats.h"
#include "weft/io/lines.h"

namespace weft {
namespace {

class CsvRows final : public Scanner {
 public:
  CsvRows(File file, const Scan& scan, const FileHead& head)
      : file_(*scan.part.file),
        column_(scan.column),
        stream_(std::move(file), head.compression, scan.cursor.offset),
        lines_(stream_, scan.cursor.record),
        header_(CsvHeader::of(file_, head)),
        has_rows_(scan.part.index == 0 && !header_.names.empty()) {
    // A count of the rows has no column.
    if (has_rows_ && !column_.name.empty()) choose_columns();
  }

  std::optional<StoredRecord> next() override {
    while (has_rows_) {
      const Share before = share();
      const std::optional<Line> line = lines_.next_unchecked();
      if (!line) break;
      if (line->number <= header_.line || is_only_separators(line->text)) continue;
      const RecordPlace place = {line->offset, line->number};
      CsvRow row = read_row(line->text, place);
      if (row.fault().empty() && (row.width() == 0 || repeats_header(row))) continue;
      try {
        store(row);
        return StoredRecord{stored_, place, before};
      } catch (const Error& error) {
        return StoredRecord{stored_ = error.what(), place, before, true};
      }
    }
    return std::nullopt;
  }

  Cursor cursor() const override { return {stream_.offset(), lines_.lines_read()}; }
  Share share() const override { return stream_.share(); }
  int64_t grain() const override { return file_.size; }

 private:
  void choose_columns() {
    const Strings& names = header_.names;
    try {
      places_ =
          column_.examples ? column_.examples->find_in(names) : std::vector{column_.find_in(names)};
    } catch (const Error& error) {
      fail("{}: {}. That line was taken for the header; if it is none, start the file with one",
           where_in(file_, {0, header_.line}), error.what());
    }
    for (const size_t place : places_) {
      if (std::ranges::count(names, plain_name(names[place]), plain_name) > 1) {
        fail("{}: two columns are named '{}'; rename one", where_in(file_, {0, header_.line}),
             excerpt(names[place]));
      }
    }
  }

  // Below a lone column, whose separator is not known.
  bool is_only_separators(std::string_view line) const {
    return header_.separator == CsvRow::kNoSeparator &&
           line.find_first_not_of(",;") == std::string_view::npos;
  }

  // As in files that were joined with cat.
  bool repeats_header(const CsvRow& row) const {
    return row.width() > 1 &&
           std::ranges::equal(std::span(row.cells()).first(row.width()), header_.names, {}, trim);
  }

  // A stray quote hides where the next row starts, unless it is met on the row's first line.
  CsvRow read_row(std::string_view first_line, const RecordPlace& place) {
    const auto refuse = [&](std::string_view problem) {
      fail(
          R"({}: a quoted cell of this row {}; close the quote, and within one write each " as "")",
          where_in(file_, place), problem);
    };
    CsvRow row(header_.separator, header_.has_spaces);
    for (std::string_view text = first_line; !row.add_line(text);) {
      const std::optional<Line> line = lines_.next_unchecked();
      if (!line) refuse("is never closed");
      if (stream_.offset() - place.offset > kMaxLineBytes)
        refuse("is longer than the limit of " + format_bytes(kMaxLineBytes));
      text = line->text;
    }
    if (!row.fault().empty() && lines_.lines_read() > place.number)
      refuse(fmt::format("runs on to line {}, and is not closed there", lines_.lines_read()));
    return row;
  }

  void store(CsvRow& row) {
    Strings& cells = row.cells();
    for (const std::string& cell : cells) as_text(cell);
    if (!row.fault().empty()) throw Error(row.fault());
    if (cells[0].starts_with("```") && cells.size() == 1 && header_.names.size() > 1)
      fail("this is Markdown's fence; remove the line");
    if (row.width() > header_.names.size()) {
      fail("the row has {} cells, and the header {}; put quotes around a cell that holds '{}'",
           row.width(), header_.names.size(), excerpt({&header_.separator, 1}));
    }
    if (column_.examples) {
      // Some programs leave out a row's last cells if they are empty.
      OrderedJson fields = OrderedJson::object();
      for (const size_t place : places_) {
        fields[header_.names[place]] =
            place < cells.size() ? OrderedJson(std::move(cells[place])) : OrderedJson();
      }
      OrderedJson::to_msgpack(fields, stored_ = "");
    } else if (!places_.empty()) {
      if (places_[0] >= cells.size()) {
        fail("the row ends before its '{}'; put quotes around a cell that holds a line break",
             column_.name);
      }
      stored_ = std::move(cells[places_[0]]);
    }
  }

  const DataFile& file_;
  const Column& column_;
  ByteStream stream_;
  LineReader lines_;
  CsvHeader header_;
  bool has_rows_;
  std::vector<size_t> places_;
  std::string stored_;
};

}  // namespace

std::unique_ptr<Scanner> scan_csv(File file, const Scan& scan) {
  const FileHead head = FileHead::of(file, CsvHeader::kHeadBytes);
  return std::make_unique<CsvRows>(std::move(file), scan, head);
}

Record parse_csv_row(std::string_view bytes, const Column& column) {
  if (column.examples) return column.examples->read(OrderedJson::from_msgpack(bytes));
  return parse_text(bytes, column);
}

}  // namespace weft
