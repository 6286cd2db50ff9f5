// Text and JSON lines. A line belongs to the part in which it starts. A cursor is a byte of the
// decompressed text, and the number of lines before it or -1.
#include "weft/io/lines.h"

#include "weft/base/error.h"
#include "weft/data/examples/exchange.h"
#include "weft/data/formats/formats.h"
#include "weft/io/json.h"

namespace weft {
namespace {

class Lines final : public RecordReader {
 public:
  Lines(const FilePart& part, const Column& column, Cursor cursor)
      : format_(part.file->format), column_(column) {
    File file = File::open(part.file->path);
    const int64_t size = file.size();
    const Compression compression = compression_of(file.read_at(0, std::min<int64_t>(4, size)));
    const bool is_late_start = cursor == Cursor() && part.first_of(size) > 0;
    if (is_late_start) cursor = {part.first_of(size) - 1, -1};
    end_ = part.end_of(size);
    if (compression != Compression::kNone) {  // The first part has it all.
      end_ = part.index == 0 ? std::numeric_limits<int64_t>::max() : 0;
      if (part.index > 0) cursor = {};
    }
    stream_.emplace(std::move(file), compression, cursor.offset, end_);
    lines_.emplace(*stream_, cursor.record);
    if (is_late_start && end_ > 0) lines_->skip();
  }

  std::optional<Record> next() override {
    while (stream_->offset() < end_) {
      const std::optional<Line> line = lines_->next();
      if (!line) break;
      if (trim(line->text).empty()) continue;
      try {
        return parse_line(line->text, format_, column_);
      } catch (const Error& error) {
        fail("{}: {}", lines_->where(), error.what());
      }
    }
    return std::nullopt;
  }

  Cursor cursor() const override { return {stream_->offset(), lines_->lines_read()}; }
  std::optional<std::string> where() const override { return lines_->where(); }
  double progress() const override { return stream_->progress(); }

 private:
  Format format_;
  const Column& column_;
  int64_t end_;
  std::optional<ByteStream> stream_;
  std::optional<LineReader> lines_;
};

}  // namespace

Record parse_line(std::string_view line, Format format, const Column& column) {
  if (format == Format::kText) {
    if (column.exchange)
      fail("plain text has no prompts and answers; use JSON lines, in a file named .jsonl");
    if (column.is_text) return {std::string(line)};
    const Tokens ids = parse_token_ids(line);
    return column.of_ids(std::vector<int64_t>(ids.begin(), ids.end()));
  }
  const Json object = trim(line).starts_with('[') ? Json() : parse_json(line);
  if (!object.is_object())
    fail("each line must be a JSON object, such as {{\"{}\": ...}}",
         column.exchange ? "messages" : column.name);
  if (column.exchange) return column.exchange->read(parse_ordered_json(line));
  Strings fields;
  for (const auto& item : object.items()) fields.push_back(item.key());
  const Json& value = object[fields[column.find_in(fields)]];
  if (value.is_string()) return column.of_text(value.get_ref<const std::string&>());
  if (!value.is_array()) column.refuse(value.type_name());
  if (column.is_text) return column.of_ids({});
  for (const Json& id : value) {
    if (!id.is_number_integer()) fail("{} is not a token id", excerpt(dump_json(id)));
  }
  return column.of_ids(value.get<std::vector<int64_t>>());
}

std::unique_ptr<RecordReader> open_lines(const FilePart& part, const Column& column,
                                         Cursor cursor) {
  return std::make_unique<Lines>(part, column, cursor);
}

}  // namespace weft
