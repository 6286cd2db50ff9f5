#include "weft/io/json.h"

#include <algorithm>
#include <array>
#include <limits>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/io/file.h"

namespace weft {
namespace {

// Copying or printing a value recurses, so depth is bounded before any is built.
void check_json_limits(std::string_view text, int64_t most_keys) {
  std::array<int64_t, kMaxJsonDepth + 1> keys = {};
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
      depth = std::max(0, depth - 1);
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth)
        fail("the JSON nests deeper than the limit of {} levels", kMaxJsonDepth);
      keys[depth] = 0;
    } else if (c == ':' && ++keys[depth] > most_keys) {
      fail("an object has more than the limit of {} keys; write it as a list", most_keys);
    }
  }
}

template <typename Parsed>
Parsed parse_within_limits(std::string_view text, int64_t most_keys) {
  check_json_limits(text, most_keys);
  try {
    return Parsed::parse(text);
  } catch (const Json::parse_error& error) {
    // The library's message ends by quoting the input, which may be huge.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    const size_t dash = reason.find(" - ");
    if (dash != std::string_view::npos) reason.remove_prefix(dash + 3);
    const std::string_view rest = text.substr(std::min(error.byte - 1, text.size()));
    if (rest.starts_with("```")) reason = "this is Markdown's fence; remove the line";
    if (rest.starts_with('#') || rest.starts_with("//")) reason = "JSON has no comments; remove it";
    fail("invalid JSON at character {}: {}", error.byte, reason);
  } catch (const Json::out_of_range&) {
    fail("invalid JSON: a number is out of range");
  }
}

}  // namespace

Json parse_json(std::string_view text) {
  return parse_within_limits<Json>(text, std::numeric_limits<int64_t>::max());
}

Json parse_json_or_null(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const Error&) {
    return nullptr;
  }
}

OrderedJson parse_ordered_json(std::string_view text) {
  constexpr int64_t kMostKeys = 4096;  // Building such an object takes quadratic time.
  return parse_within_limits<OrderedJson>(text, kMostKeys);
}

Json read_json(const std::string& path, int64_t limit) {
  const std::string text = read_text_file(path, limit);
  return with_context([&] { return parse_json(text); }, "{}", path);
}

int64_t json_count(const Json& value, std::string_view what) {
  const int64_t count = value.is_number_integer() ? value.get<int64_t>() : -1;
  if (count < 0 || count > kMaxSize)
    fail("{} must be a whole number from 0 to 2^56, not {}", what, excerpt(dump_json(value)));
  return count;
}

std::vector<int64_t> json_counts(const Json& list, std::string_view what) {
  if (!list.is_array()) fail("{} must be a list, not {}", what, excerpt(dump_json(list)));
  const std::string item = fmt::format("each item of {}", what);
  std::vector<int64_t> counts;
  for (const Json& value : list) counts.push_back(json_count(value, item));
  return counts;
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace weft
