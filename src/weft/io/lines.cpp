#include "weft/io/lines.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {

std::string LineReader::where() const {
  return number_ < 0 ? fmt::format("{} at byte {}", stream_.path(), offset_)
                     : fmt::format("{}:{}", stream_.path(), number_);
}

std::optional<std::string_view> LineReader::take() {
  std::string_view at_hand = stream_.peek();
  if (at_hand.empty()) return std::nullopt;
  offset_ = stream_.offset();
  if (number_ >= 0) ++number_;
  size_t length = 0;
  for (;;) {
    length = std::find_if(at_hand.begin() + length, at_hand.end(),
                          [](char c) { return c == '\n' || c == '\r'; }) -
             at_hand.begin();
    if (length > kMaxLineBytes) {
      fail("{}: the line is longer than the limit of {}; split it", where(),
           format_bytes(kMaxLineBytes));
    }
    if (length < at_hand.size()) break;
    at_hand = stream_.peek(static_cast<int64_t>(length) + 1);
    if (length == at_hand.size()) break;
  }
  if (at_hand.substr(length) == "\r") at_hand = stream_.peek(static_cast<int64_t>(length) + 2);
  const size_t ending = at_hand.substr(length).starts_with("\r\n") ? 2 : 1;
  stream_.consume(static_cast<int64_t>(std::min(length + ending, at_hand.size())));
  return at_hand.substr(0, length);
}

std::optional<Line> LineReader::next_unchecked() {
  const std::optional<std::string_view> text = take();
  if (!text) return std::nullopt;
  Line line = {*text, offset_, std::max<int64_t>(0, number_)};
  // On any line, because joining files with cat leaves their marks inside.
  if (line.text.starts_with(kUtf8Bom)) {
    line.text.remove_prefix(kUtf8Bom.size());
    line.offset += std::ssize(kUtf8Bom);
  }
  if (offset_ == 0) {
    if (line.text.starts_with("\xFF\xFE") || line.text.starts_with("\xFE\xFF"))
      fail("{} is UTF-16; save it as UTF-8 (iconv -f UTF-16 -t UTF-8)", stream_.path());
    if (compression_of(line.text) != Compression::kNone)
      fail("{} is compressed; decompress it first", stream_.path());
  }
  return line;
}

std::optional<Line> LineReader::next() {
  const std::optional<Line> line = next_unchecked();
  try {
    if (line) check_is_text(line->text);
  } catch (const Error& error) {
    fail("{}: {}", where(), error.what());
  }
  return line;
}

void check_is_text(std::string_view line) {
  if (line.find('\0') != std::string_view::npos)
    fail("the line holds a NUL byte, so this is UTF-16 or not text; save it as UTF-8");
  if (!is_utf8(line))
    fail("the line is not UTF-8; convert the file (iconv -f WINDOWS-1252 -t UTF-8)");
}

void for_each_line(const std::string& path, FunctionRef<bool(const Line&)> visit) {
  ByteStream stream(File::open(path));
  LineReader lines(stream, 0);
  while (const std::optional<Line> line = lines.next()) {
    if (!visit(*line)) return;
  }
}

}  // namespace weft
