// Text and JSON lines. A line belongs to the part in which it starts. A cursor is a byte of the
// decompressed text, and the number of lines before it or -1.
#include "weft/io/lines.h"

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/data/examples/example_fields.h"
#include "weft/data/formats/file_head.h"
#include "weft/data/formats/formats.h"
#include "weft/io/json.h"

namespace weft {
namespace {

class Lines final : public Scanner {
 public:
  Lines(File file, const Scan& scan, Compression compression) {
    const int64_t size = file.size();
    const auto byte_at = [&](Share share) { return rescale(share, size, kWholeShare); };
    int64_t start = std::max(scan.part.first_of(size), byte_at(scan.range.from));
    end_ = std::min(scan.part.end_of(size), byte_at(scan.range.to) + 1);
    if (compression != Compression::kNone) {  // The first part has it all.
      start = 0;
      end_ = scan.part.index == 0 ? std::numeric_limits<int64_t>::max() : 0;
      grain_ = size;
    }
    const bool is_late_start = scan.cursor == Cursor() && start > 0;
    const Cursor cursor = is_late_start ? Cursor{start - 1, -1} : scan.cursor;
    stream_.emplace(std::move(file), compression, cursor.offset, end_);
    lines_.emplace(*stream_, cursor.record);
    if (is_late_start) lines_->skip();
  }

  std::optional<StoredRecord> next() override {
    while (stream_->offset() < end_) {
      const Share before = share();
      const std::optional<Line> line = lines_->next_unchecked();
      if (!line) break;
      if (!trim(line->text).empty())
        return StoredRecord{line->text, {line->offset, lines_->lines_read()}, before};
    }
    return std::nullopt;
  }

  Cursor cursor() const override { return {stream_->offset(), lines_->lines_read()}; }
  Share share() const override { return stream_->share(); }
  int64_t grain() const override { return grain_; }

 private:
  int64_t end_;
  int64_t grain_ = 0;
  std::optional<ByteStream> stream_;
  std::optional<LineReader> lines_;
};

Record parse_field(const Json& object, const Column& column) {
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

// For a row that could not be read, if it looks like a whole data set.
std::string advice_on_layout(const Json& object) {
  for (const auto& item : object.items()) {
    const Json& value = item.value();
    if (value.is_object() && value.contains("0"))
      return ". It seems to hold columns; save rows, as pandas does with orient='records'";
    const FieldKind kind = meaning_of(item.key()).kind;
    if (value.is_array() && !value.empty() && !value[0].is_number() && !value[0].contains("role") &&
        (kind == FieldKind::kMetadata || kind == FieldKind::kDocument)) {
      return fmt::format(". If the rows are the items of '{}', save that array alone as the file",
                         excerpt(item.key()));
    }
  }
  return "";
}

}  // namespace

Record parse_json_row(std::string_view text, const Column& column) {
  as_text(text);
  if (!trim(text).starts_with('{')) {
    if (!trim(text).starts_with('[')) parse_json(text);
    fail("each row must be a JSON object, such as {{\"{}\": ...}}",
         column.examples ? "messages" : column.name);
  }
  try {
    return column.examples ? column.examples->read(parse_ordered_json(text))
                           : parse_field(parse_json(text), column);
  } catch (const Error& error) {
    const Json object = parse_json_or_null(text);
    const auto is_read = [&](const auto& item) {
      return column.examples && is_part_of_example(meaning_of(item.first).kind) &&
             !item.second.contains("0");
    };
    if (!object.is_object() ||
        std::ranges::any_of(object.get_ref<const Json::object_t&>(), is_read))
      throw;
    fail("{}{}", error.what(), advice_on_layout(object));
  }
}

Record parse_text(std::string_view text, const Column& column) {
  if (column.is_text) return {std::string(text)};
  const Tokens ids = parse_token_ids(text);
  return column.of_ids(std::vector<int64_t>(ids.begin(), ids.end()));
}

Record parse_text_line(std::string_view line, const Column& column) {
  as_text(line);
  if (column.examples) {
    fail(
        "plain text has no prompts and answers; use a file named .jsonl, .json, .csv or .tsv, or "
        "if this is one, set grain_file_type");
  }
  return parse_text(line, column);
}

std::unique_ptr<Scanner> scan_lines(File file, const Scan& scan, Compression compression) {
  return std::make_unique<Lines>(std::move(file), scan, compression);
}

std::unique_ptr<Scanner> scan_text(File file, const Scan& scan) {
  const Compression compression = FileHead::of(file, 0).compression;
  return scan_lines(std::move(file), scan, compression);
}

}  // namespace weft
