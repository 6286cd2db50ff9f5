#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "weft/base/error.h"
#include "weft/chat/reply_markers.h"
#include "weft/io/json.h"

namespace weft::reply {
namespace {

// Each of these adds to `json`, and says whether the text was well formed.

bool copy_escaped_string(std::string_view& text, std::string& json) {
  const char quote = text[0];
  json += '"';
  for (size_t i = 1; i < text.size(); ++i) {
    const char byte = text[i];
    const char next = i + 1 < text.size() ? text[i + 1] : '\0';
    if (byte == quote) {
      text.remove_prefix(i + 1);
      json += '"';
      return true;
    }
    if (byte == '\\' && std::string_view("\"\\/bfnrtu'x").find(next) != kNowhere) {
      json += next == '\'' ? "'" : next == 'x' ? "\\u00" : text.substr(i, 2);
      ++i;
    } else if (byte == '\\' || byte == '"' || static_cast<uint8_t>(byte) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
  return false;
}

bool copy_raw_string(std::string_view& text, std::string_view quote, std::string& json) {
  const size_t end = text.find(quote, quote.size());
  if (end == kNowhere) return false;
  json += dump_json(text.substr(quote.size(), end - quote.size()));
  text.remove_prefix(end + quote.size());
  return true;
}

bool is_only_too_large(const std::string& word) {
  try {
    std::ignore = Json::parse(word);
  } catch (const Json::exception& error) {
    constexpr int kOverflow = 406;
    return error.id == kOverflow && word.find_first_not_of("0123456789+-.eE") == kNowhere;
  }
  return false;
}

// A number beyond the largest double becomes that one, since no request could hold it.
std::string json_word(const std::string& word) {
  const double number = std::strtod(word.c_str(), nullptr);
  if (std::isinf(number) && is_only_too_large(word))
    return dump_json(std::copysign(std::numeric_limits<double>::max(), number));
  return word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
}

bool copy_word(std::string_view& text, std::string& json) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t\r\n,:{}[]()\"'<"));
  text.remove_prefix(word.size());
  const bool is_key = is_next(text, ":");
  json += is_key ? dump_json(word) : json_word(std::string(word));
  // The JSON parser would pass over a byte-order mark, and stop at a NUL.
  const auto is_visible = [](char byte) { return byte > ' ' && byte <= '~'; };
  return !word.empty() && (is_key || std::ranges::all_of(word, is_visible));
}

}  // namespace

std::optional<std::string> take_literal(std::string_view& text, std::string_view quote) {
  std::string json;
  std::string_view rest = trim_start(text);
  int64_t depth = 0;
  do {
    if (rest.empty()) return std::nullopt;
    const char byte = rest[0];
    bool is_sound = true;
    if (!quote.empty() && rest.starts_with(quote)) {
      is_sound = copy_raw_string(rest, quote, json);
    } else if (byte == '"' || byte == '\'') {
      is_sound = copy_escaped_string(rest, json);
    } else if (std::string_view("{[(}]),: \t\r\n").find(byte) == kNowhere) {
      is_sound = copy_word(rest, json);
    } else {
      rest.remove_prefix(1);
      depth += byte == '{' || byte == '[' || byte == '(';
      depth -= byte == '}' || byte == ']' || byte == ')';
      const bool is_last_comma =
          byte == ',' && (is_next(rest, "}") || is_next(rest, "]") || is_next(rest, ")"));
      if (!is_last_comma) json += byte == '(' ? '[' : byte == ')' ? ']' : byte;
    }
    if (!is_sound) return std::nullopt;
  } while (depth > 0);
  if (!is_valid_json(json)) return std::nullopt;
  text = rest;
  return json;
}

bool is_valid_json(std::string_view text) {
  try {
    parse_ordered_json(text);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace weft::reply
