#include "weft/io/lines.h"

#include <algorithm>
#include <vector>

#include "weft/base/error.h"
#include "weft/io/file.h"

namespace weft {
namespace {

void check_is_text(const std::string& path, const Line& line) {
  const std::string_view text = line.text;
  if (line.number == 1) {
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
      fail("{} is UTF-16; save it as UTF-8 (iconv -f UTF-16 -t UTF-8)", path);
    }
    if (text.starts_with("\x1F\x8B") || text.starts_with("\x28\xB5\x2F\xFD")) {
      fail("{} is compressed; decompress it first", path);
    }
  }
  if (text.find('\0') != std::string_view::npos) {
    fail("{}:{}: the line holds a NUL byte, so this is UTF-16 or not text; save it as UTF-8", path,
         line.number);
  }
  if (!is_utf8(text)) {
    fail("{}:{}: the line is not UTF-8; convert the file (iconv -f WINDOWS-1252 -t UTF-8)", path,
         line.number);
  }
}

}  // namespace

void for_each_line(const std::string& path, FunctionRef<bool(const Line&)> visit) {
  const File file = File::open(path);
  std::vector<char> block(1 << 20);
  std::string pending;
  int64_t offset = 0;
  int64_t number = 0;
  bool after_cr = false;

  const auto finish_line = [&] {
    Line line{pending, offset, ++number};
    // On any line, because joining files with cat leaves their marks inside.
    if (line.text.starts_with(kUtf8Bom)) {
      line.text.remove_prefix(kUtf8Bom.size());
      line.offset += std::ssize(kUtf8Bom);
    }
    check_is_text(path, line);
    const bool go_on = visit(line);
    offset += std::ssize(pending) + 1;
    pending.clear();
    return go_on;
  };

  while (const int64_t count = file.read_some(block)) {
    const char* cursor = block.data();
    const char* const end = cursor + count;
    while (cursor < end) {
      if (std::exchange(after_cr, false) && *cursor == '\n') {
        ++cursor;
        ++offset;
        continue;
      }
      const char* stop = std::find_if(cursor, end, [](char c) { return c == '\n' || c == '\r'; });
      pending.append(cursor, stop);
      if (std::ssize(pending) > kMaxLineBytes) {
        fail("{}:{}: the line is longer than the limit of {}; split it", path, number + 1,
             format_bytes(kMaxLineBytes));
      }
      if (stop == end) break;
      after_cr = *stop == '\r';
      cursor = stop + 1;
      if (!finish_line()) return;
    }
  }
  if (!pending.empty()) finish_line();
}

}  // namespace weft
