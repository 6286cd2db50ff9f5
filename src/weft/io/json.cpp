#include "weft/io/json.h"

#include "weft/base/error.h"
#include "weft/io/file.h"

namespace weft {
namespace {

// Copying or printing a value recurses, so depth is bounded before any is built.
void check_depth(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string) {
      if (c == '\\') ++i;
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
      fail("the JSON nests deeper than the limit of {} levels", kMaxJsonDepth);
    }
  }
}

}  // namespace

Json parse_json(std::string_view text) {
  check_depth(text);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    // The library's message ends by quoting the input, which may be huge.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    const size_t dash = reason.find(" - ");
    if (dash != std::string_view::npos) reason.remove_prefix(dash + 3);
    fail("invalid JSON at character {}: {}", error.byte, reason);
  } catch (const Json::out_of_range&) {
    fail("invalid JSON: a number is out of range");
  }
}

Json read_json(const std::string& path, int64_t limit) {
  const std::string text = read_file(path, limit);
  try {
    return parse_json(text);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace weft
